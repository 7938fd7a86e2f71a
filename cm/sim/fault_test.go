package sim_test

import (
	"context"
	"errors"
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

var errInjected = errors.New("injected")

type host struct {
	*sim.Device
	provider *endpoint.Provider
	listener *endpoint.Listener
}

// onHosts runs test in a bubble with three hosts that listen.
func onHosts(t *testing.T, test func(t *testing.T, fabric *sim.Fabric, a, b, c host)) {
	synctest.Test(t, func(t *testing.T) {
		fabric := testnet.Fabric(t, sim.Config{})
		add := func(name string) host {
			h := host{Device: fabric.NewDevice()}
			n := &testnet.Net{Driver: h.Device, Host: name}
			h.provider = n.Provider(t, endpoint.Config{})
			h.listener = n.Listen(t, h.provider)
			return h
		}
		defer fabric.Clear()
		test(t, fabric, add("a"), add("b"), add("c"))
	})
}

// dial returns the result of a Connect that the server accepts, if it gets the request.
func (h host) dial(t *testing.T, server host) error {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		if ep, err := server.listener.GetRequest(ctx); err == nil {
			ep.Accept(cm.Params{})
		}
	}()
	_, err := h.provider.Dial(ctx, server.listener.Addr().String(), cm.Params{})
	return err
}

func TestFaultsAimAtADeviceOrAtAll(t *testing.T) {
	onHosts(t, func(t *testing.T, fabric *sim.Fabric, a, b, c host) {
		a.Fail(sim.Connect, errInjected)
		b.Fail(sim.Connect, errInjected).Once()
		require.NoError(t, c.dial(t, a))
		require.ErrorIs(t, b.dial(t, c), errInjected)
		require.NoError(t, b.dial(t, c))
		b.Clear()
		require.ErrorIs(t, a.dial(t, c), errInjected)
		fabric.Clear()
		require.NoError(t, a.dial(t, c))
		fabric.Fail(sim.Resolve, errInjected)
		require.ErrorIs(t, c.dial(t, a), errInjected)
	})
}

func TestEveryCallWithAResultCanFail(t *testing.T) {
	for _, call := range []sim.Call{sim.Open, sim.Listen, sim.Register, sim.Deregister, sim.NewID, sim.Bind, sim.Post, sim.Close} {
		fabric := testnet.Fabric(t, sim.Config{})
		fabric.Fail(call, errInjected)
		p, err := endpoint.Open(fabric, endpoint.Config{})
		if err == nil {
			_, listenErr := p.Listen(":0")
			_, allocErr := p.Alloc(1, cm.Local)
			var ep *endpoint.Endpoint
			if ep, err = p.NewEndpoint(); err == nil {
				err = errors.Join(ep.Bind(":0"), ep.Recv(nil).Err())
			}
			err = errors.Join(err, listenErr, allocErr, p.Close())
		}
		require.ErrorIs(t, err, errInjected, call)
	}
}

func TestDelayedAndDroppedEvents(t *testing.T) {
	for _, kind := range []cm.EventKind{cm.EventResolved, cm.EventRequest, cm.EventReply} {
		onHosts(t, func(t *testing.T, fabric *sim.Fabric, a, b, _ host) {
			start, delay := time.Now(), fabric.Delay(kind, time.Second)
			require.NoError(t, a.dial(t, b))
			assert.Equal(t, time.Second, time.Since(start), kind)
			delay.Clear()
			delay.Clear()
			fabric.Drop(kind)
			require.Error(t, a.dial(t, b), kind)
			assert.Equal(t, time.Second+testnet.Patience, time.Since(start), "%v: only a timeout ends it", kind)
		})
	}
}

// kinds is a sink that lists its events.
type kinds []cm.EventKind

func (k *kinds) Event(e cm.Event) { *k = append(*k, e.Kind) }

func TestRepeatedEventsKeepTheirOrderBehindADelay(t *testing.T) {
	fabric, device := open(t, sim.Config{})
	_, server := listen(t, device, "host:1")
	var got kinds
	id, err := device.NewID(&got)
	require.NoError(t, err)
	fabric.Repeat(cm.EventReply)
	delay := fabric.Delay(cm.EventReply, time.Hour)
	_, err = id.Resolve("host:1")
	require.NoError(t, errors.Join(err, id.Connect(cm.Params{}), server.id.Accept(cm.Params{})))
	server.id.Destroy()
	assert.Empty(t, got)
	delay.Clear()
	assert.Equal(t, kinds{cm.EventReply, cm.EventReply, cm.EventEnded}, got)
}

func TestStalledDataMovesLaterAndEndsADelay(t *testing.T) {
	onHosts(t, func(t *testing.T, _ *sim.Fabric, a, b, _ host) {
		b.Delay(cm.EventEstablished, time.Hour)
		stall := b.Stall().Once()
		active, err := a.provider.NewEndpoint()
		require.NoError(t, err)
		connect := active.Connect(b.listener.Addr().String(), cm.Params{})
		passive, err := b.listener.GetRequest(t.Context())
		require.NoError(t, err)
		reqs := []*irp.Request{passive.Recv(nil), passive.Accept(cm.Params{})}
		require.NoError(t, connect.Wait(t.Context()))
		reqs = append(reqs, active.Send(nil))
		active.Recv(nil) // a later call must not let it go
		for _, req := range reqs {
			require.ErrorIs(t, req.Err(), irp.ErrPending)
		}
		stall.Clear()
		for _, req := range reqs {
			require.NoError(t, req.Err())
		}
	})
}

func TestPartition(t *testing.T) {
	onHosts(t, func(t *testing.T, _ *sim.Fabric, a, b, c host) {
		active, passive := testnet.Connect(t, b.provider, a.listener)
		spared, _ := testnet.Connect(t, a.provider, c.listener)
		cut := a.Partition(b.Device)
		require.ErrorIs(t, active.NotifyDisconnect().Err(), cm.ErrUnreachable)
		require.ErrorIs(t, passive.NotifyDisconnect().Err(), cm.ErrUnreachable)
		require.ErrorIs(t, a.dial(t, b), cm.ErrUnreachable)
		require.ErrorIs(t, b.dial(t, a), cm.ErrUnreachable)
		assert.Equal(t, endpoint.Connected, spared.State())
		cut.Clear()
		require.NoError(t, b.dial(t, a))

		a.Partition(nil)
		assert.Equal(t, endpoint.Disconnected, spared.State())
		require.NoError(t, a.dial(t, a))
		require.NoError(t, b.dial(t, c))
	})
}

func TestRemoveAndKill(t *testing.T) {
	for unreachable, end := range map[bool]func(*sim.Device){true: (*sim.Device).Remove, false: (*sim.Device).Kill} {
		onHosts(t, func(t *testing.T, _ *sim.Fabric, a, b, _ host) {
			active, passive := testnet.Connect(t, a.provider, b.listener)
			end(b.Device)
			end(b.Device)
			require.ErrorIs(t, passive.NotifyDisconnect().Err(), cm.ErrDeviceRemoved)
			err := active.NotifyDisconnect().Err()
			require.ErrorIs(t, err, cm.ErrDisconnected)
			assert.Equal(t, unreachable, errors.Is(err, cm.ErrUnreachable))
			require.ErrorIs(t, a.dial(t, b), cm.ErrRefused)
			require.ErrorIs(t, b.dial(t, a), cm.ErrDeviceRemoved)
			_, err = b.Open(cm.Options{})
			require.ErrorIs(t, err, cm.ErrDeviceRemoved)
		})
	}
}
