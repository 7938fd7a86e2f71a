package endpoint_test

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

var errDevice = errors.New("device fault")

func TestSimFailedStepEndsTheHandshake(t *testing.T) {
	for _, step := range []sim.Call{sim.Resolve, sim.Connect, sim.Accept, sim.Establish} {
		t.Run(string(step), func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				p, nic := onDevice(t, n, defaults)
				l := n.Listen(t, p)
				nic.Fail(step, errDevice)
				ep, req := call(t, p, l)
				switch step {
				case sim.Accept:
					ep = getRequest(t, l)
					req = ep.Accept(noData)
				case sim.Establish:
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
		client, nic := onDevice(t, n, defaults)
		l, resolving := n.Listen(t, n.Provider(t, defaults)), nic.Delay(cm.EventResolved, time.Hour)
		active, connect := call(t, client, l)
		synctest.Wait()
		assert.Equal(t, []sim.Call{sim.NewID, sim.Resolve}, nic.calls.Take())
		assert.Equal(t, endpoint.Connecting, active.State())

		release := nic.Hold(sim.Connect).Clear
		require.True(t, finished(background(resolving.Clear)))
		assert.Equal(t, []sim.Call{sim.Connect}, nic.calls.Take())
		release()
		succeed(t, getRequest(t, l).Accept(noData), connect)
	})
}

func TestSimNoCallOverlapsABind(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		p, nic := onDevice(t, n, defaults)
		ep, release := newEndpoint(t, p), nic.Hold(sim.Bind).Clear
		bound := background(func() { assert.NoError(t, ep.Bind(":0")) })
		require.False(t, finished(bound))
		require.ErrorIs(t, ep.Bind(":0"), endpoint.ErrState)
		require.ErrorIs(t, ep.Connect("127.0.0.1:1", noData).Err(), endpoint.ErrState)
		release()
		require.True(t, finished(bound))
		assert.Equal(t, []sim.Call{sim.NewID, sim.Bind}, nic.calls.Take())
	})
}

func TestSimFailedCallLeavesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		p, nic := onDevice(t, n, defaults)
		for call, try := range map[sim.Call]func() error{
			sim.NewID:    func() error { _, err := p.NewEndpoint(); return err },
			sim.Listen:   func() error { _, err := p.Listen(":0"); return err },
			sim.Register: func() error { _, err := p.Alloc(8, cm.RemoteRead); return err },
		} {
			nic.Fail(call, errDevice)
			require.ErrorIs(t, try(), errDevice, call)
			assert.Zero(t, p.Stats().Alive, call)
		}
	})
}

// A transport reports a client that gave up in its own words, such as a TCP reset.
func TestSimAnswerToALostClientIsErrDisconnected(t *testing.T) {
	for name, answer := range map[string]func(device, *endpoint.Endpoint) error{
		"Reject fails": func(nic device, ep *endpoint.Endpoint) error {
			nic.Fail(sim.Reject, errDevice)
			return ep.Reject(nil)
		},
		"Accept fails": func(nic device, ep *endpoint.Endpoint) error {
			nic.Fail(sim.Accept, errDevice)
			return ep.Accept(noData).Wait(context.Background())
		},
		"event after Accept": func(nic device, ep *endpoint.Endpoint) error {
			accept := ep.Accept(noData)
			nic.Inject(cm.Event{Kind: cm.EventEnded, Err: errDevice})
			return accept.Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				server, nic := onDevice(t, n, defaults)
				client, clientNIC := onDevice(t, n, defaults)
				clientNIC.Hold(sim.Establish)
				l := n.Listen(t, server)
				call(t, client, l)
				synctest.Wait()
				err := answer(nic, getRequest(t, l))
				require.ErrorIs(t, err, errDevice)
				require.ErrorIs(t, err, cm.ErrDisconnected)
			})
		})
	}
}

func TestSimStrayEventsAreHarmless(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		client, nic := onDevice(t, n, defaults)
		l := n.Listen(t, n.Provider(t, defaults))
		ep := newEndpoint(t, client)
		ignores := func(kinds ...cm.EventKind) {
			t.Helper()
			synctest.Wait()
			nic.calls.Take()
			state, data := ep.State(), ep.PrivateData()
			for _, kind := range append(kinds, 0, cm.EventRequest, cm.EventResolved, 99) {
				nic.Inject(cm.Event{Kind: kind, Data: []byte("stray"), Err: errDevice})
				synctest.Wait()
				require.Equal(t, state, ep.State(), "after %v", kind)
				require.Equal(t, data, ep.PrivateData(), "after %v", kind)
				require.Empty(t, nic.calls.Take(), "after %v", kind)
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
		nic.Hold(sim.Destroy)
		go ep.Free()
		ignores(cm.EventReply, cm.EventEstablished, cm.EventEnded)
	})
}

func TestSimListenerWakesItsWaiters(t *testing.T) {
	for want, stop := range map[error]func(device, *endpoint.Listener){
		net.ErrClosed:       func(_ device, l *endpoint.Listener) { _ = l.Close() },
		cm.ErrDeviceRemoved: func(nic device, _ *endpoint.Listener) { nic.Remove() },
	} {
		bubble(t, func(t *testing.T, n *testnet.Net) {
			p, nic := onDevice(t, n, defaults)
			l := n.Listen(t, p)
			wait := func() {
				_, err := l.GetRequest(t.Context())
				assert.ErrorIs(t, err, want)
			}
			done := background(func() { together(wait, wait, wait) })
			require.False(t, finished(done))
			stop(nic, l)
			require.True(t, finished(done))
		})
	}
}

// needsMemory makes sim ask for registered buffers, as a NIC does.
type needsMemory struct {
	cm.Transport
	driver cm.Driver
	posted cm.Op // the last one
}

func (d *needsMemory) Open(options cm.Options) (_ cm.Transport, err error) {
	d.Transport, err = d.driver.Open(options)
	return d, err
}

func (d *needsMemory) Limits() cm.Limits {
	limits := d.Transport.Limits()
	limits.MaxUnregistered, limits.MaxMessage = 100, 2000
	return limits
}

func (d *needsMemory) NewID(sink cm.Sink) (cm.ID, error) {
	id, err := d.Transport.NewID(sink)
	return postWatcher{id, d}, err
}

type postWatcher struct {
	cm.ID
	driver *needsMemory
}

func (w postWatcher) Post(op *cm.Op) error {
	w.driver.posted = *op
	return w.ID.Post(op)
}

func TestSimRegistersForATransportThatNeedsIt(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		sd := n.Driver.(*sim.Fabric).NewDevice()
		nic, driver := device{sd, sd.Trace()}, &needsMemory{driver: sd}
		p := (&testnet.Net{Driver: driver, Sync: n.Sync}).Provider(t, endpoint.Config{MaxRegistered: 1500})
		active, passive := testnet.Connect(t, p, n.Listen(t, n.Provider(t, defaults)))
		region := register(t, p, make([]byte, 1000), cm.Local)
		sends := func(b []byte, withMemory bool, calls ...sim.Call) {
			t.Helper()
			nic.calls.Take()
			succeed(t, passive.Recv(make([]byte, len(b))), active.Send(b))
			assert.Equal(t, calls, nic.calls.Take())
			assert.Equal(t, withMemory, driver.posted.Memory != nil)
		}
		sends(make([]byte, 100), false, sim.Post)
		sends(make([]byte, 101), true, sim.Register, sim.Post, sim.Deregister)
		sends(region.Bytes()[1:2], true, sim.Post)
		sends(region.Bytes()[1:], true, sim.Post)

		require.ErrorContains(t, active.Send(make([]byte, 501)).Err(), "MaxRegistered")
		require.ErrorContains(t, active.Send(make([]byte, 2001)).Err(), "at most 2000")
		nic.Fail(sim.Post, cm.ErrLimit).Once()
		err := active.Send(make([]byte, 101)).Err()
		require.ErrorIs(t, err, cm.ErrLimit)
		require.NotErrorIs(t, err, cm.ErrDisconnected)

		in := active.Recv(region.Bytes())
		nic.calls.Take()
		require.NoError(t, region.Close())
		assert.Empty(t, nic.calls.Take(), "the receive keeps the registration")
		sends(region.Bytes()[:200], true, sim.Register, sim.Post, sim.Deregister)
		active.Free()
		assert.Equal(t, []sim.Call{sim.Destroy, sim.Deregister}, nic.calls.Take())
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
