package perf

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serve starts a server. When the test ends, it checks that the server has kept nothing.
func serve(t *testing.T, driver cm.Driver) (addr string) {
	p := (&testnet.Net{Driver: SharePort(driver), MayLose: true}).Provider(t, endpoint.Config{})
	s := NewServer(p)
	server, err := harness.Serve(p, harness.AnyPort, func(ep *endpoint.Endpoint) func(context.Context) {
		return func(ctx context.Context) { s.Serve(ctx, ep) }
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, server.Close())
		assert.Zero(t, p.Stats().Alive)
		assert.True(t, s.memory.TryAcquire(MaxMemory))
	})
	return server.Addr()
}

// everyKind returns t with each operation, measure and kind of call.
func everyKind(t Test) (tests []Test) {
	for t.Op = Send; t.Op <= Conn; t.Op++ {
		for _, t.Stream = range []bool{false, true} {
			for _, t.Batched = range []bool{false, true} {
				if t.check() == nil {
					tests = append(tests, t)
				}
			}
		}
	}
	return tests
}

var small = Test{Size: 64, Connections: 1, InFlight: 32, Pieces: 8, Duration: 2 * time.Millisecond}

func TestEveryKindOfTestRuns(t *testing.T) {
	for name, driver := range map[string]cm.Driver{"iwarp": iwarp.Driver{}, "sim": sim.NewFabric(sim.Config{})} {
		t.Run(name, func(t *testing.T) {
			addr := serve(t, driver)
			for _, shape := range []Test{
				small,
				{Size: 1, Connections: 1, InFlight: 1, Pieces: 1, Duration: time.Millisecond},
				{Size: 70_001, Connections: 3, InFlight: 3, Pieces: 2, Duration: time.Millisecond},
			} {
				for _, test := range everyKind(shape) {
					r, err := Run(t.Context(), driver, addr, test)
					if errors.Is(err, ErrNoPools) {
						continue
					}
					require.NoError(t, err, "%+v", test)
					assert.GreaterOrEqual(t, r.Operations, int64(test.Connections), "%+v", test)
					assert.GreaterOrEqual(t, r.Seconds, test.Duration.Seconds(), "%+v", test)
					assert.GreaterOrEqual(t, r.P99, r.P50, "%+v", test)
				}
			}
		})
	}
}

func TestAnEndedContextEndsEveryKindOfTest(t *testing.T) {
	addr := serve(t, iwarp.Driver{})
	endless := small
	endless.Connections, endless.Duration = 2, time.Hour
	for _, test := range everyKind(endless) {
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Millisecond)
		_, err := Run(ctx, iwarp.Driver{}, addr, test)
		cancel()
		if !errors.Is(err, ErrNoPools) {
			assert.ErrorIs(t, err, context.DeadlineExceeded, "%+v", test)
		}
	}
}

func TestServerDeclinesWhatItCannotAfford(t *testing.T) {
	addr := serve(t, iwarp.Driver{})
	huge := small
	huge.Size, huge.Connections = MaxSize, MaxConnections
	for _, test := range everyKind(huge) {
		_, err := Run(t.Context(), iwarp.Driver{}, addr, test)
		if !errors.Is(err, ErrNoPools) {
			assert.ErrorContains(t, err, "the server allows 4096")
		}
	}
}

func TestBadRequests(t *testing.T) {
	good := encodeRequest(small, 1)
	assert.LessOrEqual(t, len(good), 56)
	_, _, err := decodeRequest(append(good, 0, 0, 0))
	require.NoError(t, err)
	for want, data := range map[string][]byte{
		"another version":   good[:len(good)-9],
		"unknown operation": encode(requestMark, request{Version: version, Op: 9}),
		"the size must be":  encode(requestMark, request{Version: version, Size: -1}),
		"pieces must be":    encode(requestMark, request{Version: version, Size: 1, Connections: 1, InFlight: 1}),
	} {
		_, _, err := decodeRequest(data)
		assert.ErrorContains(t, err, want)
	}
	_, ok := decode[offer](offerMark, good)
	assert.False(t, ok, "an echo of the request is no offer")
}

// relay passes TCP connections on to target, and returns its own address and their count.
func relay(t *testing.T, target string) (addr string, count *atomic.Int64) {
	ln, err := net.Listen("tcp", harness.AnyPort)
	require.NoError(t, err)
	var running sync.WaitGroup
	var conns []net.Conn
	t.Cleanup(func() {
		assert.NoError(t, ln.Close())
		running.Wait()
		for _, conn := range conns {
			_ = conn.Close()
		}
	})
	forward := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // The ends report a failure.
		_ = to.(*net.TCPConn).CloseWrite()
	}
	count = new(atomic.Int64)
	running.Go(func() {
		for client, err := ln.Accept(); err == nil; client, err = ln.Accept() {
			count.Add(1)
			if server, err := net.Dial("tcp", target); assert.NoError(t, err) {
				conns = append(conns, client, server)
				running.Go(func() { forward(server, client) })
				running.Go(func() { forward(client, server) })
			}
		}
	})
	return ln.Addr().String(), count
}

// On loopback the client could also reach a further port, so the relay counts what passes through it.
func TestEveryConnectionGoesToTheServersOnePort(t *testing.T) {
	addr, count := relay(t, serve(t, iwarp.Driver{}))
	two := small
	two.Connections = 2
	for _, test := range everyKind(two) {
		_, err := Run(t.Context(), iwarp.Driver{}, addr, test)
		require.NoError(t, err, "%+v", test)
		assert.EqualValues(t, 1+two.Connections, count.Swap(0), "%+v", test)
	}
}

func TestAClientThatKnowsOfNoSublistenersGetsAPort(t *testing.T) {
	n := &testnet.Net{Driver: sim.NewFabric(sim.Config{})}
	addr, p := serve(t, n.Driver), n.Provider(t, endpoint.Config{})
	data := encodeRequest(small, 0)
	control, err := p.Dial(t.Context(), addr, cm.Params{PrivateData: data[:len(data)-8]})
	require.NoError(t, err)
	offered, _ := decode[offer](offerMark, control.PrivateData())
	_, err = p.Dial(t.Context(), fmt.Sprint("127.0.0.1:", offered.Port), cm.Params{})
	assert.NoError(t, err)

	_, err = p.Dial(t.Context(), addr, cm.Params{PrivateData: sublistenerName(7)})
	assert.ErrorIs(t, err, cm.ErrRefused, "no test has that sublistener")
}
