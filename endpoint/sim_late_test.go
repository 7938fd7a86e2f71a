package endpoint_test

import (
	"context"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

var idEvents = []cm.EventKind{cm.EventResolved, cm.EventReply, cm.EventEstablished, cm.EventEnded}

// Free is kept in Destroy while the event arrives.
func TestSimEventDuringFreeStartsNoWork(t *testing.T) {
	for _, kind := range idEvents {
		t.Run(kind.String(), func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				client, nic := onDevice(t, n, defaults)
				l, late := n.Listen(t, n.Provider(t, defaults)), nic.Delay(kind, time.Hour)
				ep, _ := call(t, client, l)
				watch := ep.NotifyDisconnect()
				if kind != cm.EventResolved {
					passive := getRequest(t, l)
					passive.Accept(noData)
					if synctest.Wait(); kind == cm.EventEnded {
						passive.Free()
					}
				}
				require.True(t, finished(late.Hit()))
				nic.calls.Take()
				destroy := nic.Hold(sim.Destroy)
				freed := background(ep.Free)
				require.False(t, finished(freed))
				late.Clear()
				synctest.Wait()
				destroy.Clear()
				require.True(t, finished(freed))
				assert.Equal(t, []sim.Call{sim.Destroy}, nic.calls.Take())
				require.ErrorIs(t, watch.Err(), net.ErrClosed)
			})
		})
	}
}

func TestSimEventsInFlightDieWithTheirEndpoint(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		server, nic := onDevice(t, n, defaults)
		client, l := n.Provider(t, defaults), n.Listen(t, server)
		late := nic.Delay(cm.EventEstablished, time.Second).Once()
		active, connect := call(t, client, l)
		passive := getRequest(t, l)
		accept := passive.Accept(noData)
		succeed(t, connect)
		succeed(t, active.Disconnect()) // its end waits behind the first event
		passive.Free()
		require.ErrorIs(t, accept.Err(), net.ErrClosed)

		active, passive = testnet.Connect(t, client, l)
		late.Clear()
		tell(t, active, passive)
		assert.EqualValues(t, 1, server.Stats().Accepts)
	})
}

func TestSimRepeatedEventQueuesItsStepOnce(t *testing.T) {
	for kind, step := range map[cm.EventKind]sim.Call{cm.EventResolved: sim.Connect, cm.EventReply: sim.Establish} {
		t.Run(kind.String(), func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				client, nic := onDevice(t, n, endpoint.Config{Workers: 1})
				l := n.Listen(t, n.Provider(t, defaults))
				nic.Repeat(kind)
				late := nic.Delay(kind, time.Hour).Once()
				_, connect := call(t, client, l)
				accepted := background(func() { succeed(t, getRequest(t, l).Accept(noData)) })
				require.True(t, finished(late.Hit()))
				busy := nic.Hold(sim.Resolve)
				go newEndpoint(t, client).Connect("nobody:1", noData)
				synctest.Wait()
				nic.Fail(sim.Resolve, errDevice)
				nic.calls.Take()

				late.Clear()
				synctest.Wait()
				busy.Clear()
				succeed(t, connect)
				require.True(t, finished(accepted))
				others := func(c sim.Call) bool { return c != step }
				assert.Len(t, slices.DeleteFunc(nic.calls.Take(), others), 1)
			})
		})
	}
}

func TestSimTurnGivenToAnEndpointBeingFreedIsPassedOn(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		client, nic := onDevice(t, n, endpoint.Config{MaxHandshakes: 1})
		l := n.Listen(t, n.Provider(t, defaults))
		eps, connects := burst(t, client, l, 3)
		destroy := nic.Hold(sim.Destroy)
		freed := background(eps[1].Free)
		require.False(t, finished(freed))
		succeed(t, getRequest(t, l).Accept(noData), connects[0]) // the next one's work is refused
		destroy.Clear()
		succeed(t, getRequest(t, l).Accept(noData), connects[2])
		require.True(t, finished(freed))
		require.ErrorIs(t, connects[1].Err(), net.ErrClosed)
		assert.Zero(t, client.Stats().QueueDepth)
	})
}

func TestSimRetryAfterAFailedResolveOverlapsAndLeaksNothing(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		client, nic := onDevice(t, n, endpoint.Config{MaxHandshakes: 1})
		l := n.Listen(t, n.Provider(t, defaults))
		failing, ending := nic.Fail(sim.Resolve, cm.ErrUnreachable), nic.Hold(sim.Disconnect)
		ep := newEndpoint(t, client)
		go ep.Connect(l.Addr().String(), noData)
		require.True(t, finished(ending.Hit()), "the failed step is still running")
		require.ErrorIs(t, ep.Connect(l.Addr().String(), noData).Err(), cm.ErrUnreachable)
		ending.Clear()
		ep.Free()
		assert.Equal(t, []sim.Call{sim.NewID, sim.Resolve, sim.Disconnect, sim.Destroy}, nic.calls.Take())

		for range 3 {
			_, err := client.Dial(t.Context(), l.Addr().String(), noData)
			require.ErrorIs(t, err, cm.ErrUnreachable)
		}
		assert.Zero(t, client.Stats().Alive)
		failing.Clear()
		testnet.Connect(t, client, l)
	})
}

// More endpoints are stuck in the device than there are workers.
func TestSimCloseWakesWaitersBesideStuckCalls(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		p, nic := onDevice(t, n, endpoint.Config{Workers: 1})
		nic.Hold(sim.Connect)
		nic.Hold(sim.Bind)
		for range 4 {
			go newEndpoint(t, p).Connect("nobody:1", noData)
			ep := newEndpoint(t, p)
			go func() { _ = ep.Bind(":0") }()
		}
		l, in := n.Listen(t, p), newEndpoint(t, p).Recv(nil)
		waiting := background(func() { _, _ = l.GetRequest(t.Context()) })
		synctest.Wait()
		closed := background(func() { assert.NoError(t, p.Close()) })
		require.True(t, finished(waiting))
		require.ErrorIs(t, in.Err(), net.ErrClosed)
		require.False(t, finished(closed))
		nic.Clear()
		require.True(t, finished(closed))
	})
}

func TestSimRemovalFailsEveryWaiter(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		p, nic := onDevice(t, n, endpoint.Config{MaxHandshakes: 1})
		peer := n.Provider(t, defaults)
		l, silent := n.Listen(t, p), n.Listen(t, n.Provider(t, defaults))
		remote, connected := testnet.Connect(t, peer, l)
		nic.Stall()
		_, connects := burst(t, p, silent, 3)
		_, inBacklog := call(t, peer, l)
		reqs := slices.Concat(connects, []*irp.Request{newEndpoint(t, p).Recv(nil), connected.Recv(nil), connected.Send(nil), connected.NotifyDisconnect()})
		shutdown := background(func() { assert.NoError(t, peer.Shutdown(t.Context())) })
		watch := remote.NotifyDisconnect()
		require.False(t, finished(shutdown))

		nic.Remove()
		for _, req := range reqs {
			require.ErrorIs(t, req.Err(), cm.ErrDeviceRemoved)
		}
		for _, req := range []*irp.Request{watch, inBacklog} {
			require.ErrorIs(t, req.Err(), cm.ErrUnreachable)
		}
		_, err := l.GetRequest(t.Context())
		require.ErrorIs(t, err, cm.ErrDeviceRemoved)
		assert.Zero(t, p.Stats().Requests)
		require.True(t, finished(shutdown))
		require.NoError(t, p.Shutdown(t.Context()))
	})
}

func TestSimRequestThatMeetsListenerCloseIsRefused(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		server, nic := onDevice(t, n, defaults)
		l, unlisten := n.Listen(t, server), nic.Hold(sim.Unlisten)
		closed := background(func() { assert.NoError(t, l.Close()) })
		require.False(t, finished(closed))
		_, connect := call(t, n.Provider(t, defaults), l)
		require.False(t, finished(connect.Done()), "its next try would meet the same listener")
		unlisten.Clear()
		require.ErrorIs(t, result(t, connect), cm.ErrRefused)
		require.True(t, finished(closed))
		assert.Zero(t, server.Stats().Alive)
	})
}

func TestSimFailedAcceptIsDestroyedOnce(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(device)
		skip  int
	}{
		"the device fails":     {fault: func(nic device) { nic.Fail(sim.Accept, errDevice) }},
		"the request is stale": {fault: func(nic device) { nic.Repeat(cm.EventRequest) }, skip: 1},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				server, nic := onDevice(t, n, defaults)
				l := n.Listen(t, server)
				c.fault(nic)
				call(t, n.Provider(t, defaults), l)
				for range c.skip {
					getRequest(t, l).Free()
				}
				ep := getRequest(t, l)
				accept := ep.Accept(noData)
				require.ErrorIs(t, result(t, accept), cm.ErrDisconnected)
				synctest.Wait()
				nic.calls.Take()
				accept.OnComplete(func(error) { ep.Free() })
				ep.Free()
				require.NoError(t, server.Close())
				assert.Equal(t, []sim.Call{sim.Destroy, sim.Unlisten, sim.Close}, nic.calls.Take())
			})
		})
	}
}

func TestSimOneFailureReportedTwiceEndsTheConnectionOnce(t *testing.T) {
	transfer := func(nic device, ep *endpoint.Endpoint) {
		nic.Fail(sim.Post, errDevice)
		ep.Recv(nil)
	}
	event := func(nic device, _ *endpoint.Endpoint) { nic.Inject(cm.Event{Kind: cm.EventEnded, Err: errDevice}) }
	for name, reports := range map[string][]func(device, *endpoint.Endpoint){
		"transfer first": {transfer, event},
		"event first":    {event, transfer},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				p, nic := onDevice(t, n, defaults)
				ep, _ := testnet.Connect(t, p, n.Listen(t, n.Provider(t, defaults)))
				ends := make(chan error, 3)
				ep.NotifyDisconnect().OnComplete(func(err error) { ends <- err })
				for _, report := range reports {
					report(nic, ep)
				}
				synctest.Wait()
				require.Len(t, ends, 1)
				require.ErrorIs(t, <-ends, errDevice)
				assert.Equal(t, endpoint.Failures{Other: 1}, p.Stats().Failures)
				assert.Zero(t, p.Stats().Requests)
			})
		})
	}
}

func TestSimAddressPassesToItsNextOwner(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		p, nic := onDevice(t, n, defaults)
		ep := newEndpoint(t, p)
		require.NoError(t, ep.Bind("db:1"))
		ep.Free()
		old, err := p.Listen("db:1")
		require.NoError(t, err)
		nic.Kill()

		restarted := n.Provider(t, defaults)
		l, err := restarted.Listen("db:1")
		require.NoError(t, err)
		require.NoError(t, old.Close(), "and it leaves the new owner alone")
		testnet.Connect(t, restarted, l)
	})
}

func TestSimWaitEndsAfterAnEndThatFlushedNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		device := testnet.Fabric(t, sim.Config{}).NewDevice()
		c := (&testnet.Net{Driver: device, Host: "host"}).Pair(t)
		recv := c.Active.Recv(nil)
		device.Inject(cm.Event{Kind: cm.EventEnded})
		recv.Cancel()
		assert.ErrorIs(t, recv.Err(), context.Canceled)
	})
}
