package endpoint_test

import (
	"context"
	"net"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// teardowns are the calls that end the active side at once.
var teardowns = map[string]func(testnet.Pair){
	"Free":  func(c testnet.Pair) { c.Active.Free() },
	"Close": func(c testnet.Pair) { _ = c.Client.Close() }, // checked when the test ends
}

func eachTeardown(t *testing.T, test func(t *testing.T, c testnet.Pair, teardown func())) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		for name, teardown := range teardowns {
			t.Run(name, func(t *testing.T) {
				n.MayLose = true
				c := n.Pair(t)
				test(t, c, func() { teardown(c) })
			})
		}
	})
}

func TestNetEveryTeardownCallWaitsForAllRequests(t *testing.T) {
	eachTeardown(t, func(t *testing.T, c testnet.Pair, teardown func()) {
		pending := []*irp.Request{c.Active.Recv(make([]byte, 8)), c.Active.Recv(make([]byte, 1<<20)), c.Active.NotifyDisconnect()}
		check := func() {
			teardown()
			for _, req := range pending {
				assert.ErrorIs(t, req.Err(), net.ErrClosed)
			}
			assert.Zero(t, c.Client.Stats().Alive)
		}
		together(check, check, check, check)
		check()
		succeed(t, c.Passive.NotifyDisconnect())
	})
}

func TestNetTeardownLeavesBuffersAlone(t *testing.T) {
	eachTeardown(t, func(t *testing.T, c testnet.Pair, teardown func()) {
		const size = 256 << 10
		data := pattern(size, 1)
		remote := register(t, c.Server, data, cm.RemoteRead).Remote()
		buffers := make([]byte, 12*size)
		var reqs []*irp.Request
		for b := range slices.Chunk(buffers, 3*size) {
			c.Passive.Recv(make([]byte, size))
			reqs = append(reqs, c.Active.Recv(b[:size]), c.Active.Read(b[size:2*size], remote), c.Active.Send(b[2*size:]))
			c.Passive.Send(data)
		}
		teardown()
		clear(buffers)
		for _, req := range reqs {
			if err := req.Err(); err != nil {
				require.ErrorIs(t, err, net.ErrClosed)
			}
		}
		c.Passive.Free()
		_ = c.Client.Close() // checked when the test ends
		same(t, make([]byte, len(buffers)), buffers)
	})
}

func TestNetTeardownNeedsNoAnswer(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		for name, teardown := range teardowns {
			c := testnet.Pair{Client: n.Provider(t, defaults), Listener: n.Listen(t, n.Provider(t, defaults))}
			var connect *irp.Request
			c.Active, connect = call(t, c.Client, c.Listener)
			passive := getRequest(t, c.Listener)
			if name == "Close" && c.Client.Limits().CloseAwaitsHandshakes {
				connect.OnComplete(func(error) { passive.Free() })
			}
			receive(t, background(func() { teardown(c) }))
			require.ErrorIs(t, connect.Err(), net.ErrClosed)
			assert.Zero(t, c.Client.Stats().Alive)
		}
	})
}

// Each side is freed straight after its call, so Free meets work that is queued,
// running or done. Sim records any use of a destroyed id.
func TestNetFreeRacesTheHandshake(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		client, server := n.Provider(t, defaults), n.Provider(t, defaults)
		l := n.Listen(t, server)
		served := background(func() {
			for ep, err := l.GetRequest(t.Context()); err == nil; ep, err = l.GetRequest(t.Context()) {
				accept := ep.Accept(noData)
				runtime.Gosched()
				ep.Free()
				assert.NotErrorIs(t, accept.Err(), irp.ErrPending)
			}
		})
		for i := range 200 {
			ep, connect := call(t, client, l)
			for range i % 16 {
				runtime.Gosched()
			}
			together(connect.Cancel, ep.Free)
			assert.NotErrorIs(t, connect.Err(), irp.ErrPending)
		}
		assert.Zero(t, client.Stats().Alive)
		require.NoError(t, l.Close())
		receive(t, served)
		assert.Zero(t, server.Stats().Alive)
	})
}

func TestNetCloseRacesEveryCall(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		server := n.Provider(t, defaults)
		l := n.Listen(t, server)
		served := background(func() {
			for ep, err := l.GetRequest(t.Context()); err == nil; ep, err = l.GetRequest(t.Context()) {
				ep.Accept(noData).OnComplete(func(error) { ep.Free() })
			}
		})
		for range 10 {
			p := n.Provider(t, defaults)
			var wg sync.WaitGroup
			started := make(chan struct{}, 4)
			for _, try := range []func() error{
				func() error { _, err := p.NewEndpoint(); return err },
				func() error { _, err := p.Listen(n.AnyPort()); return err },
				func() error { _, err := p.Alloc(64, cm.RemoteRead); return err },
				func() error { _, err := p.Dial(t.Context(), l.Addr().String(), noData); return err },
			} {
				wg.Go(func() {
					started <- struct{}{}
					for range 5 {
						_ = try()
					}
					_ = p.Close()
					assert.ErrorIs(t, try(), net.ErrClosed)
				})
			}
			receive(t, started)
			require.NoError(t, p.Close())
			wg.Wait()
			assert.Zero(t, p.Stats().Alive)
		}
		require.NoError(t, server.Close())
		receive(t, served)
	})
}

func TestNetShutdownWaitsForConnections(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		idle := newEndpoint(t, c.Server)
		done := background(func() { assert.NoError(t, c.Server.Shutdown(testnet.Context(t))) })
		_, err := c.Listener.GetRequest(testnet.Context(t))
		require.ErrorIs(t, err, net.ErrClosed)
		_, err = c.Server.Listen(n.AnyPort())
		require.ErrorIs(t, err, net.ErrClosed)

		outgoing, itsPeer := testnet.Connect(t, c.Server, n.Listen(t, c.Client))
		tell(t, c.Active, c.Passive)
		succeed(t, c.Active.Disconnect())
		tell(t, outgoing, itsPeer)
		itsPeer.Free()
		receive(t, done)
		assert.Equal(t, endpoint.Freed, idle.State())
		assert.Zero(t, c.Server.Stats().Alive)
	})
}

func TestNetShutdownClosesWhenItsContextEnds(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		in := c.Passive.Recv(make([]byte, 8))
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.ErrorIs(t, c.Server.Shutdown(ctx), context.DeadlineExceeded)
		require.ErrorIs(t, in.Err(), net.ErrClosed)
		assert.Zero(t, c.Server.Stats().Alive)
		require.NoError(t, c.Server.Shutdown(ctx), "nothing is left to wait for")
	})
}

func TestSimSendSurvivesTeardown(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		for _, disconnects := range []bool{false, true} {
			c, message, got := n.Pair(t), pattern(512<<10, 1), make([]byte, 512<<10)
			in := c.Passive.Recv(got)
			succeed(t, c.Active.Send(message))
			if disconnects {
				succeed(t, c.Active.Disconnect())
			}
			c.Active.Free()
			require.NoError(t, c.Client.Close())
			succeed(t, in)
			same(t, message, got)
		}
	})
}

func TestNetCloseFailsBothEndsOfOneProviderAlike(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, endpoint.Config{})
		l := n.Listen(t, p)
		var pending []*irp.Request
		for range 20 {
			active, passive := testnet.Connect(t, p, l)
			pending = append(pending, active.Recv(nil), passive.Recv(nil), passive.NotifyDisconnect())
		}
		require.NoError(t, p.Close())
		for _, req := range pending {
			require.ErrorIs(t, req.Err(), net.ErrClosed)
		}
	})
}
