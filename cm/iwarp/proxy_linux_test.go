package iwarp_test

import (
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// proxy carries one connection, and closes both directions at the first FIN.
type proxy struct {
	ends    [2]*endpoint.Endpoint // the client's and the server's
	sockets [2]*net.TCPConn       // to each of those
	deaf    atomic.Bool           // it acknowledges what comes, and passes none of it on
	dropped atomic.Int64
	passed  [2]atomic.Int64 // the bytes from each
}

func throughProxy(t *testing.T, client, server *endpoint.Provider) *proxy {
	ctx, l, p := testnet.Context(t), listen(t, server), new(proxy)
	active, connect, next := connecting(t, client)
	p.sockets = [2]*net.TCPConn{next().TCPConn, dial(t, l).TCPConn}
	var copying sync.WaitGroup
	closeBoth := func() { _, _ = p.sockets[0].Close(), p.sockets[1].Close() }
	t.Cleanup(func() {
		closeBoth()
		copying.Wait()
	})
	for i, from := range p.sockets {
		copying.Go(func() {
			defer closeBoth()
			_, _ = io.Copy(proxyWriter{p, p.sockets[1-i], i}, from)
		})
	}
	passive, err := l.GetRequest(ctx)
	require.NoError(t, err)
	require.NoError(t, irp.WaitAll(ctx, passive.Accept(cm.Params{}), connect))
	p.ends = [2]*endpoint.Endpoint{active, passive}
	return p
}

type proxyWriter struct {
	*proxy
	to   io.Writer
	from int
}

func (w proxyWriter) Write(b []byte) (int, error) {
	if w.deaf.Load() {
		w.dropped.Add(int64(len(b)))
		return len(b), nil
	}
	defer w.passed[w.from].Add(int64(len(b)))
	return w.to.Write(b)
}

// eachSide runs test for each revision and each end, between two ends that have said nothing yet.
func eachSide(t *testing.T, test func(t *testing.T, p *proxy, side int)) {
	for _, revision := range []int{1, 2} {
		for side, name := range []string{"client", "server"} {
			t.Run(fmt.Sprint("revision ", revision, " ", name), func(t *testing.T) {
				t.Parallel()
				n := testnet.Net{Driver: iwarp.Driver{Revision: revision}, MayLose: true}
				test(t, throughProxy(t, n.Provider(t, endpoint.Config{}), n.Provider(t, endpoint.Config{})), side)
			})
		}
	}
}

func TestProxysAcknowledgementIsNoDelivery(t *testing.T) {
	eachSide(t, func(t *testing.T, p *proxy, side int) {
		ctx, ep := testnet.Context(t), p.ends[side]
		p.deaf.Store(true)
		require.NoError(t, ep.Send([]byte("unread")).Wait(ctx))
		require.Eventually(t, func() bool { return p.dropped.Load() > 0 }, testnet.Patience, time.Millisecond)
		require.NoError(t, p.sockets[side].CloseWrite())
		assert.ErrorIs(t, ep.NotifyDisconnect().Wait(ctx), cm.ErrUndelivered)
		assert.ErrorIs(t, ep.Flush().Wait(ctx), cm.ErrUndelivered)
	})
}

func TestProxysFINIsNoOrderlyEnd(t *testing.T) {
	eachSide(t, func(t *testing.T, p *proxy, side int) {
		p.deaf.Store(true)
		require.NoError(t, p.sockets[side].CloseWrite())
		assert.ErrorIs(t, p.ends[side].NotifyDisconnect().Wait(testnet.Context(t)), cm.ErrDisconnected)
	})
}

// Five messages are more than the peer takes without a receive, so it has to find the end behind them.
func TestProxyWithoutHalfCloseRaisesNoAlarm(t *testing.T) {
	for _, messages := range []int{1, 5} {
		t.Run(fmt.Sprint(messages, " messages"), func(t *testing.T) {
			t.Parallel()
			eachSide(t, func(t *testing.T, p *proxy, side int) {
				ctx, ep, peer, b := testnet.Context(t), p.ends[side], p.ends[1-side], make([]byte, 55_000)
				for range messages {
					require.NoError(t, ep.Send(b).Wait(ctx))
				}
				require.NoError(t, irp.WaitAll(ctx, ep.Disconnect(), ep.Flush()))
				for range messages {
					require.NoError(t, peer.Recv(b).Wait(ctx))
				}
				assert.NoError(t, peer.NotifyDisconnect().Wait(ctx))
			})
		})
	}
}

func TestQuietReceiverConfirmsWhatItHas(t *testing.T) {
	for _, order := range []string{"receive first", "message first"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			eachSide(t, func(t *testing.T, p *proxy, side int) {
				ctx, ep, peer := testnet.Context(t), p.ends[side], p.ends[1-side]
				var recv *irp.Request
				if order == "receive first" {
					recv = peer.Recv(nil)
				}
				require.NoError(t, ep.Send(nil).Wait(ctx))
				if recv == nil {
					eventually(t, func() bool { return peer.Stats().Unreceived > 0 })
					recv = peer.Recv(nil)
				}
				require.NoError(t, recv.Wait(ctx))
				eventually(t, func() bool { return p.passed[1-side].Load() > handshakeSize })
				require.NoError(t, p.sockets[1-side].Close()) // The proxy then hangs up, as after a crash.
				err := ep.NotifyDisconnect().Wait(ctx)
				assert.ErrorIs(t, err, cm.ErrDisconnected)
				assert.NotErrorIs(t, err, cm.ErrUndelivered)
			})
		})
	}
}

// handshakeSize is the most that either side sends in throughProxy.
const handshakeSize = 29
