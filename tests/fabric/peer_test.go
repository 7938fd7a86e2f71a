//go:build rdma && guest

package fabric

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

const (
	defaultPeerTimeout = 15 * time.Second
	leastPeerTimeout   = 5 * time.Second
	// atOnce is far less than any timeout that a call could wait for.
	atOnce = 2 * time.Second
)

func TestPeerThatIsDeadDelaysNoOther(t *testing.T) {
	each(t, allTransports, nil, func(t *testing.T, h host) {
		client, dead := h.open(t), at(h.v4(silent), 7471)
		var connects []*irp.Request
		for range 40 { // more than there are workers
			ep, err := client.NewEndpoint()
			require.NoError(t, err)
			connects = append(connects, ep.Connect(dead, cm.Params{}))
		}
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		elapsed := stopwatch(t)
		_, err := client.Dial(ctx, at(h.v4(silent), 7472), cm.Params{})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Less(t, elapsed(), 2*time.Second+atOnce)

		reach(t, client, echoAt(t, h.open(t), at(h.v4(first), 0)).Addr().String())
		for _, connect := range connects {
			require.ErrorIs(t, connect.Err(), irp.ErrPending)
		}
		elapsed = stopwatch(t)
		require.NoError(t, client.Close())
		assert.Less(t, elapsed(), 10*time.Second, "Close has waited for TCP")
	})
}

// keepWriting returns the first failure of a stream of Writes.
func keepWriting(t *testing.T, ep *endpoint.Endpoint, to *endpoint.Provider) <-chan error {
	region, err := to.Alloc(4096, cm.RemoteWrite)
	require.NoError(t, err)
	ctx, failure := testnet.Context(t), make(chan error, 1)
	go func() {
		var err error
		for b := make([]byte, 4096); err == nil; time.Sleep(50 * time.Millisecond) {
			err = ep.Write(b, region.Remote()).Wait(ctx)
		}
		failure <- err
	}()
	return failure
}

// expectUnreachable follows the cut, and checks that each endpoint notices it in time and is freed at once.
func expectUnreachable(t *testing.T, bound time.Duration, endpoints map[string]*endpoint.Endpoint) {
	elapsed, began := stopwatch(t), time.Now()
	for name, ep := range endpoints {
		assert.ErrorIs(t, ep.NotifyDisconnect().Wait(testnet.Context(t)), cm.ErrUnreachable, name)
	}
	assert.LessOrEqual(t, elapsed(), bound)
	t.Logf("all had noticed after %v", time.Since(began).Round(100*time.Millisecond))
	elapsed = stopwatch(t)
	for _, ep := range endpoints {
		ep.Free()
	}
	assert.Less(t, elapsed(), atOnce, "Free")
}

// rxe hands packets between its own addresses to itself, so its test needs a cable.
func TestPeerVanishes(t *testing.T) {
	each(t, "siw iwarp auto mux+siw", usualAddrs, func(t *testing.T, h host) {
		server := open(t, h.driver(time.Hour)) // whose packets may still pass, so it must not give up first
		l := listen(t, server, at(h.v4(second), 0))
		connect := func() *endpoint.Endpoint {
			ep, err := h.open(t).NewEndpoint()
			require.NoError(t, err)
			require.NoError(t, ep.Bind(at(h.v4(first), 0)))
			request := ep.Connect(l.Addr().String(), cm.Params{})
			passive, err := l.GetRequest(testnet.Context(t))
			require.NoError(t, err)
			require.NoError(t, irp.WaitAll(testnet.Context(t), passive.Accept(cm.Params{}), request))
			return ep
		}
		idle, busy := connect(), connect()
		failure := keepWriting(t, busy, server)
		time.Sleep(2 * time.Second)
		ip(t, "route del table local local %s", h.v4(second))
		defer ip(t, "route add table local local %s dev %s", h.v4(second), h.link())
		expectUnreachable(t, defaultPeerTimeout, map[string]*endpoint.Endpoint{"idle": idle, "busy": busy})
		assert.Error(t, <-failure)
	})
}

func TestPeerThatIsQuietOrLateIsKept(t *testing.T) {
	each(t, plainTransports, nil, func(t *testing.T, h host) {
		client, l := open(t, h.driver(leastPeerTimeout)), listen(t, open(t, h.driver(leastPeerTimeout)), at(h.v4(first), 0))
		idle, idlePeer := testnet.Connect(t, client, l)
		early, late := testnet.Connect(t, client, l)
		waits := client.Limits().EarlyMessages || client.Limits().SendAwaitsReceive
		require.Equal(t, h.kind != "siw", waits)
		quiet := leastPeerTimeout * 3 / 2
		if h.kind == "rxe" { // whose wait for a receive may use up a retry for each AckTimeout
			time.Sleep(quiet - time.Second)
			quiet = time.Second
		}
		var send *irp.Request
		if waits {
			send = early.Send([]byte("early"))
		}
		time.Sleep(quiet)
		require.NoError(t, irp.WaitAll(testnet.Context(t), idlePeer.Recv(make([]byte, 8)), idle.Send([]byte("alive"))))
		if waits {
			b := make([]byte, 5)
			require.NoError(t, irp.WaitAll(testnet.Context(t), late.Recv(b), send))
			assert.Equal(t, "early", string(b))
		}
	})
}
