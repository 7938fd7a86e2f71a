package endpoint_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/hook"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestSimFreeWaitsForItsRunningCall(t *testing.T) {
	connect := func(ep *endpoint.Endpoint, l *endpoint.Listener) { ep.Connect(l.Addr().String(), noData) }
	for name, c := range map[sim.Call]struct {
		passive bool
		start   func(*endpoint.Endpoint, *endpoint.Listener)
	}{
		sim.Bind:    {false, func(ep *endpoint.Endpoint, _ *endpoint.Listener) { _ = ep.Bind(":0") }},
		sim.Post:    {false, func(ep *endpoint.Endpoint, _ *endpoint.Listener) { ep.Recv(nil) }},
		sim.Connect: {false, connect},
		sim.Accept:  {true, func(ep *endpoint.Endpoint, _ *endpoint.Listener) { ep.Accept(noData) }},
		sim.Reject:  {true, func(ep *endpoint.Endpoint, _ *endpoint.Listener) { _ = ep.Reject(nil) }},
	} {
		t.Run(string(name), func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				p, nic := onDevice(t, n, defaults)
				other := n.Provider(t, defaults)
				var ep *endpoint.Endpoint
				if c.passive {
					l := n.Listen(t, p)
					call(t, other, l)
					ep = getRequest(t, l)
				} else {
					ep = newEndpoint(t, p)
				}
				l, release := n.Listen(t, other), nic.Hold(name).Clear
				go c.start(ep, l)
				synctest.Wait()
				require.Contains(t, nic.calls.Take(), name)

				first, second := background(ep.Free), background(ep.Free)
				require.False(t, finished(first) || finished(second))
				require.Empty(t, nic.calls.Take())
				release()
				require.True(t, finished(first) && finished(second))
				assert.Contains(t, nic.calls.Take(), sim.Destroy)
				assert.Zero(t, p.Stats().Requests)
			})
		})
	}
}

func TestSimFreeNeedsNoIdleWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &testnet.Net{Driver: testnet.Fabric(t, sim.Config{})}
		p, nic := onDevice(t, n, endpoint.Config{Workers: 2})
		l := n.Listen(t, n.Provider(t, defaults))
		connected, _ := testnet.Connect(t, p, l)
		disconnected, _ := testnet.Connect(t, p, l)
		release := nic.Hold(sim.Connect).Clear
		call(t, p, l)
		call(t, p, l)
		synctest.Wait()
		idle := newEndpoint(t, p)
		queued, freed := call(t, p, l)
		_, abandoned := call(t, p, l)
		synctest.Wait()
		nic.calls.Take()

		require.True(t, finished(background(func() {
			abandoned.Cancel()
			disconnected.Disconnect()
			idle.Free()
			queued.Free()
			connected.Free()
		})))
		require.ErrorIs(t, freed.Err(), net.ErrClosed)
		require.ErrorIs(t, abandoned.Err(), context.Canceled)
		release()
		synctest.Wait()
		assert.Equal(t, []sim.Call{sim.Disconnect, sim.Disconnect, sim.Destroy, sim.Destroy, sim.Destroy}, nic.calls.Take(), "queued work never ran")
	})
}

func TestSimTrapsFreeWithoutTheFlush(t *testing.T) {
	for name, c := range map[string]struct {
		noFlush, sync bool
		uses          int
	}{
		"no flush": {noFlush: true, uses: 1},
		"flush":    {},
		"sync":     {noFlush: true, sync: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fabric := sim.NewFabric(sim.Config{DeviceDelay: time.Millisecond})
				n := &testnet.Net{Driver: hook.Driver{Driver: fabric, NoFlush: c.noFlush}, Sync: c.sync}
				p := n.Provider(t, defaults)
				ep, _ := call(t, p, n.Listen(t, p))
				synctest.Wait()
				ep.Free()
				require.NoError(t, p.Close())
				assert.Equal(t, c.uses, fabric.Stats().UseAfterDestroy)
				assert.Len(t, fabric.Violations(), c.uses)
			})
		})
	}
}

func TestSimOnlySyncModeBlocksTheCaller(t *testing.T) {
	testnet.Modes(t, func(t *testing.T, sync bool) {
		synctest.Test(t, func(t *testing.T) {
			const count, delay = 8, time.Millisecond
			n := &testnet.Net{Driver: testnet.Fabric(t, sim.Config{DeviceDelay: delay}), Sync: sync}
			client := n.Provider(t, defaults)
			l := n.Listen(t, n.Provider(t, defaults))
			blocked, total := time.Duration(0), 2*delay
			if sync {
				blocked, total = delay, 2*count*delay
			}
			start := time.Now()
			var reqs []*irp.Request
			for range count {
				before := time.Now()
				_, connect := call(t, client, l)
				assert.Equal(t, blocked, time.Since(before))
				reqs = append(reqs, connect)
			}
			for range count {
				passive, before := getRequest(t, l), time.Now()
				reqs = append(reqs, passive.Accept(noData))
				assert.Equal(t, blocked, time.Since(before))
			}
			succeed(t, reqs...)
			assert.Equal(t, total, time.Since(start))
		})
	})
}

func TestSimCloseOrder(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		p, nic := onDevice(t, n, defaults)
		register(t, p, make([]byte, 8), cm.Local)
		newEndpoint(t, p)
		n.Listen(t, p)
		nic.calls.Take()
		release := nic.Hold(sim.Close).Clear
		closeIt := func() { assert.NoError(t, p.Close()) }
		first, second := background(closeIt), background(closeIt)
		require.False(t, finished(first) || finished(second))
		assert.Equal(t, []sim.Call{sim.Unlisten, sim.Destroy, sim.Deregister, sim.Close}, nic.calls.Take())
		release()
		require.True(t, finished(first) && finished(second))
	})
}

func TestSimCloseWaitsForCallsUnderWay(t *testing.T) {
	for name, start := range map[sim.Call]func(*endpoint.Provider){
		sim.NewID:    func(p *endpoint.Provider) { _, _ = p.NewEndpoint() },
		sim.Listen:   func(p *endpoint.Provider) { _, _ = p.Listen(":0") },
		sim.Register: func(p *endpoint.Provider) { _, _ = p.Alloc(8, cm.RemoteRead) },
	} {
		t.Run(string(name), func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				p, nic := onDevice(t, n, defaults)
				release := nic.Hold(name).Clear
				go start(p)
				synctest.Wait()
				closed := background(func() { assert.NoError(t, p.Close()) })
				require.False(t, finished(closed))
				release()
				require.True(t, finished(closed))
			})
		})
	}
}

func TestSimShutdownStopsListeningDespiteSlowCalls(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		p, nic := onDevice(t, n, defaults)
		active, _ := testnet.Connect(t, n.Provider(t, defaults), n.Listen(t, p))
		nic.calls.Take()
		finishRegister, finishListen := nic.Hold(sim.Register).Clear, nic.Hold(sim.Listen).Clear
		go func() { _, _ = p.Alloc(8, cm.Local) }()
		late := make(chan error, 1)
		go func() { _, err := p.Listen(":0"); late <- err }()
		synctest.Wait()

		done := background(func() { assert.NoError(t, p.Shutdown(t.Context())) })
		synctest.Wait()
		assert.Contains(t, nic.calls.Take(), sim.Unlisten)
		finishListen()
		require.ErrorIs(t, receive(t, late), net.ErrClosed)
		assert.Zero(t, p.Stats().Listeners)
		finishRegister()
		require.False(t, finished(done))
		active.Free()
		require.True(t, finished(done))
	})
}
