package endpoint_test

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/testnet"
)

var errDevice = errors.New("device fault")

func TestSimFailedStepEndsTheHandshake(t *testing.T) {
	for _, step := range []string{"Resolve", "Connect", "Accept", "Establish"} {
		t.Run(step, func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				p, spy := spied(t, n, defaults)
				l := n.Listen(t, p)
				spy.fail(step, errDevice)
				ep, req := call(t, p, l)
				switch step {
				case "Accept":
					ep = getRequest(t, l)
					req = ep.Accept(noData)
				case "Establish":
					getRequest(t, l).Accept(noData)
				}
				require.ErrorIs(t, result(t, req), errDevice)
				require.ErrorIs(t, result(t, ep.NotifyDisconnect()), errDevice)
				synctest.Wait()
				assert.Zero(t, p.Stats().Requests, "the other side has ended too")
			})
		})
	}
}

func TestSimStepAfterAnEventIsQueuedInBothModes(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		spy := &spy{slowResolve: true}
		client, l := spy.open(t, n, defaults), n.Listen(t, n.Provider(t, defaults))
		active, connect := call(t, client, l)
		synctest.Wait()
		assert.Equal(t, []string{"NewID", "Resolve"}, spy.take())
		assert.Equal(t, endpoint.Connecting, active.State())

		release := spy.hold(t, "Connect")
		require.True(t, finished(background(func() { spy.sink.Event(cm.Event{Kind: cm.EventResolved}) })))
		assert.Equal(t, []string{"Connect"}, spy.take())
		release()
		succeed(t, getRequest(t, l).Accept(noData), connect)
	})
}

func TestSimNoCallOverlapsABind(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		p, spy := spied(t, n, defaults)
		ep, release := newEndpoint(t, p), spy.hold(t, "Bind")
		bound := background(func() { assert.NoError(t, ep.Bind(":0")) })
		require.False(t, finished(bound))
		require.ErrorIs(t, ep.Bind(":0"), endpoint.ErrState)
		require.ErrorIs(t, ep.Connect("127.0.0.1:1", noData).Err(), endpoint.ErrState)
		release()
		require.True(t, finished(bound))
		assert.Equal(t, []string{"NewID", "Bind"}, spy.take())
	})
}

func TestSimFailedCallLeavesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		p, spy := spied(t, n, defaults)
		for call, try := range map[string]func() error{
			"NewID":    func() error { _, err := p.NewEndpoint(); return err },
			"Listen":   func() error { _, err := p.Listen(":0"); return err },
			"Register": func() error { _, err := p.Alloc(8, cm.RemoteRead); return err },
		} {
			spy.fail(call, errDevice)
			require.ErrorIs(t, try(), errDevice, call)
			assert.Zero(t, p.Stats().Alive, call)
		}
	})
}

// A transport reports a client that gave up in its own words, such as a TCP reset.
func TestSimAnswerToALostClientIsErrDisconnected(t *testing.T) {
	for name, answer := range map[string]func(*spy, *endpoint.Endpoint) error{
		"Reject fails": func(s *spy, ep *endpoint.Endpoint) error {
			s.fail("Reject", errDevice)
			return ep.Reject(nil)
		},
		"Accept fails": func(s *spy, ep *endpoint.Endpoint) error {
			s.fail("Accept", errDevice)
			return ep.Accept(noData).Wait(context.Background())
		},
		"event after Accept": func(s *spy, ep *endpoint.Endpoint) error {
			accept := ep.Accept(noData)
			s.sink.Event(cm.Event{Kind: cm.EventEnded, Err: errDevice})
			return accept.Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				server, spy := spied(t, n, defaults)
				client, clientSpy := spied(t, n, defaults)
				clientSpy.hold(t, "Establish")
				l := n.Listen(t, server)
				call(t, client, l)
				synctest.Wait()
				err := answer(spy, getRequest(t, l))
				require.ErrorIs(t, err, errDevice)
				require.ErrorIs(t, err, cm.ErrDisconnected)
			})
		})
	}
}

func TestSimStrayEventsAreHarmless(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		client, spy := spied(t, n, defaults)
		l := n.Listen(t, n.Provider(t, defaults))
		ep := newEndpoint(t, client)
		ignores := func(kinds ...cm.EventKind) {
			t.Helper()
			synctest.Wait()
			spy.take()
			state, data := ep.State(), ep.PrivateData()
			for _, kind := range append(kinds, 0, cm.EventRequest, cm.EventResolved, 99) {
				spy.sink.Event(cm.Event{Kind: kind, Data: []byte("stray"), Err: errDevice})
				synctest.Wait()
				require.Equal(t, state, ep.State(), "after %v", kind)
				require.Equal(t, data, ep.PrivateData(), "after %v", kind)
				require.Empty(t, spy.take(), "after %v", kind)
			}
		}
		ignores(cm.EventReply, cm.EventEstablished)
		connect := ep.Connect(l.Addr().String(), noData)
		ignores()
		passive := getRequest(t, l)
		succeed(t, passive.Accept(noData), connect)
		ignores(cm.EventReply, cm.EventEstablished)
		tell(t, ep, passive)
		passive.Free()
		ignores(cm.EventReply, cm.EventEstablished, cm.EventEnded)
		succeed(t, ep.NotifyDisconnect())
		ep.Free()
		ignores(cm.EventReply, cm.EventEstablished, cm.EventEnded)
	})
}

func TestSimListenerWakesItsWaiters(t *testing.T) {
	for want, stop := range map[error]func(*spy, *endpoint.Listener){
		net.ErrClosed:       func(_ *spy, l *endpoint.Listener) { _ = l.Close() },
		cm.ErrDeviceRemoved: func(s *spy, _ *endpoint.Listener) { s.listenSink.Fail(cm.ErrDeviceRemoved) },
	} {
		bubble(t, func(t *testing.T, n *testnet.Net) {
			p, spy := spied(t, n, defaults)
			l := n.Listen(t, p)
			wait := func() {
				_, err := l.GetRequest(t.Context())
				assert.ErrorIs(t, err, want)
			}
			done := background(func() { together(wait, wait, wait) })
			require.False(t, finished(done))
			stop(spy, l)
			require.True(t, finished(done))
		})
	}
}

func TestSimRegistersForATransportThatNeedsIt(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		spy := &spy{limits: func(l *cm.Limits) { l.MaxUnregistered, l.MaxMessage = 100, 2000 }}
		p := spy.open(t, n, endpoint.Config{MaxRegistered: 1500})
		active, passive := testnet.Connect(t, p, n.Listen(t, n.Provider(t, defaults)))
		region := register(t, p, make([]byte, 1000), cm.Local)
		sends := func(b []byte, calls ...string) {
			t.Helper()
			spy.take()
			succeed(t, passive.Recv(make([]byte, len(b))), active.Send(b))
			assert.Equal(t, calls, spy.take())
		}
		sends(make([]byte, 100), "Post")
		sends(make([]byte, 101), "Register", "Post with Memory", "Deregister")
		sends(region.Bytes()[1:2], "Post with Memory")
		sends(region.Bytes()[1:], "Post with Memory")

		require.ErrorContains(t, active.Send(make([]byte, 501)).Err(), "MaxRegistered")
		require.ErrorContains(t, active.Send(make([]byte, 2001)).Err(), "at most 2000")
		spy.fail("Post with Memory", cm.ErrLimit)
		err := active.Send(make([]byte, 101)).Err()
		require.ErrorIs(t, err, cm.ErrLimit)
		require.NotErrorIs(t, err, cm.ErrDisconnected)
		spy.fail("Post with Memory", nil)

		in := active.Recv(region.Bytes())
		spy.take()
		require.NoError(t, region.Close())
		assert.Empty(t, spy.take(), "the receive keeps the registration")
		sends(region.Bytes()[:200], "Register", "Post with Memory", "Deregister")
		active.Free()
		assert.Equal(t, []string{"Destroy", "Deregister"}, spy.take())
		require.ErrorIs(t, in.Err(), net.ErrClosed)
		assert.Zero(t, p.Stats().Alive)
	})
}

func TestSimKeysAreUnpredictable(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, defaults)
		steps, last := map[uint32]bool{}, uint32(0)
		for range 32 {
			key := register(t, p, make([]byte, 1), cm.RemoteRead).Remote().Key
			steps[key-last], last = true, key
		}
		assert.Greater(t, len(steps), 30)
	})
}
