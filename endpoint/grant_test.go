package endpoint_test

import (
	"bytes"
	"math"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// eachThat runs test on a connection of each transport that has what it needs.
func eachThat(t *testing.T, has func(cm.Limits) bool, test func(*testing.T, testnet.Pair)) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		c := n.Pair(t)
		if !has(c.Server.Limits()) {
			t.Skip("the transport lacks it")
		}
		test(t, c)
	})
}

// onSimPair runs test on a connection of each simulated transport.
func onSimPair(t *testing.T, test func(*testing.T, testnet.Pair)) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		test(t, n.Pair(t))
	})
}

func hasGrants(l cm.Limits) bool { return l.Grants }

func grant(t *testing.T, r *endpoint.Region, ep *endpoint.Endpoint, low, high int, access cm.Access) *endpoint.Grant {
	t.Helper()
	g, err := r.Grant(ep, low, high, access)
	require.NoError(t, err)
	return g
}

// post posts a batch that fill has filled.
func post(ep *endpoint.Endpoint, fill func(*endpoint.Batch)) *irp.Request {
	b := ep.NewBatch()
	fill(b)
	return b.Post()
}

func invalidate(from *endpoint.Endpoint, key uint32) *irp.Request {
	return post(from, func(b *endpoint.Batch) { b.SendInvalidate(key, []byte("do"), []byte("ne")) })
}

// Both sides grant before the handshake is over.
func TestSimGrantOpensItsRange(t *testing.T) {
	onSimPair(t, func(t *testing.T, c testnet.Pair) {
		offer := func(p *endpoint.Provider, ep *endpoint.Endpoint, text string) cm.Params {
			region := register(t, p, []byte("<"+text+">"), cm.Local)
			data, _ := grant(t, region, ep, 1, 1+len(text), cm.RemoteRead).Remote().MarshalBinary()
			return cm.Params{PrivateData: data}
		}
		active := newEndpoint(t, c.Client)
		connect := active.Connect(c.Listener.Addr().String(), offer(c.Client, active, "the client's"))
		passive := getRequest(t, c.Listener)
		succeed(t, passive.Accept(offer(c.Server, passive, "the server's")), connect)
		for want, ep := range map[string]*endpoint.Endpoint{"the client's": passive, "the server's": active} {
			var remote cm.Remote
			require.NoError(t, remote.UnmarshalBinary(ep.PrivateData()))
			got := make([]byte, remote.Len)
			succeed(t, ep.Read(got, remote))
			assert.Equal(t, want, string(got))
		}
	})
}

func TestSimGrantGivesOnlyItsOwnRights(t *testing.T) {
	onSimPair(t, func(t *testing.T, c testnet.Pair) {
		region := register(t, c.Server, make([]byte, 8), readWrite)
		remote := grant(t, region, c.Passive, 0, 8, cm.RemoteWrite).Remote()
		tell(t, c.Passive, c.Active)
		require.ErrorIs(t, result(t, c.Active.Read(make([]byte, 8), remote)), cm.ErrAccess)
	})
}

// The race detector sees a Write that is placed after the end, and so does the comparison.
func TestSimGrantEndsUnderWrites(t *testing.T) {
	ends := map[string]func(*endpoint.Grant, *endpoint.Region, *endpoint.Endpoint){
		"Close":          func(g *endpoint.Grant, _ *endpoint.Region, _ *endpoint.Endpoint) { _ = g.Close() },
		"region's Close": func(_ *endpoint.Grant, r *endpoint.Region, _ *endpoint.Endpoint) { _ = r.Close() },
		"Free":           func(_ *endpoint.Grant, _ *endpoint.Region, ep *endpoint.Endpoint) { ep.Free() },
	}
	onSimPair(t, func(t *testing.T, c testnet.Pair) {
		for name, end := range ends {
			for _, other := range ends {
				memory, data := make([]byte, 100_000), pattern(100_000, 1)
				active, passive := testnet.Connect(t, c.Client, c.Listener)
				region := register(t, c.Server, memory, cm.Local)
				g := grant(t, region, passive, 0, len(memory), cm.RemoteWrite)
				tell(t, passive, active)
				succeed(t, active.Write(data, g.Remote()))
				writer := background(func() {
					var err error
					for ctx := testnet.Context(t); err == nil && ctx.Err() == nil; {
						err = active.Write(data, g.Remote()).Wait(ctx)
					}
				})
				together(func() { other(g, region, passive) }, func() {
					end(g, region, passive)
					clear(memory)
				})
				receive(t, writer)
				require.True(t, bytes.Equal(make([]byte, len(memory)), memory), "written after %s", name)
				active.Free()
				passive.Free()
			}
		}
	})
}

func TestSimSendInvalidateEndsOneGrant(t *testing.T) {
	onSimPair(t, func(t *testing.T, c testnet.Pair) {
		region := register(t, c.Server, make([]byte, 8), cm.Local)
		kept, ended := grant(t, region, c.Passive, 0, 8, cm.RemoteRead), grant(t, region, c.Passive, 0, 8, cm.RemoteRead)
		tell(t, c.Passive, c.Active)

		var info cm.MessageInfo
		got := make([]byte, 4)
		succeed(t, c.Passive.RecvInfo(got, &info), invalidate(c.Active, ended.Remote().Key))
		assert.Equal(t, "done", string(got))
		assert.Equal(t, cm.MessageInfo{Invalidated: true, Key: ended.Remote().Key}, info)
		assert.Equal(t, 1, c.Server.Stats().Grants)
		assert.NoError(t, ended.Close())

		succeed(t, c.Passive.RecvInfo(got, &info), c.Active.Send(nil), c.Active.Read(make([]byte, 8), kept.Remote()))
		assert.Zero(t, info)
		c.Passive.Free()
		assert.Zero(t, c.Server.Stats().Grants)
	})
}

func TestNetOnlyOwnGrantsCanBeInvalidated(t *testing.T) {
	eachThat(t, hasGrants, func(t *testing.T, c testnet.Pair) {
		region := register(t, c.Server, make([]byte, 8), cm.RemoteRead)
		others := grant(t, region, c.Passive, 0, 8, cm.RemoteRead).Remote()
		tell(t, c.Passive, c.Active)
		for name, remote := range map[string]cm.Remote{"shared": region.Remote(), "another's": others} {
			active, passive := testnet.Connect(t, c.Client, c.Listener)
			in := passive.Recv(make([]byte, 8))
			invalidate(active, remote.Key)
			require.ErrorIs(t, result(t, in), cm.ErrAccess, name)
			if c.Server.Limits().Network == "rdmacm" {
				continue // rxe tells the sender nothing, and ends another connection's grant all the same.
			}
			require.ErrorIs(t, result(t, active.NotifyDisconnect()), cm.ErrAccess, name)
			succeed(t, c.Active.Read(make([]byte, 8), remote))
		}
	})
}

func TestSimGrantBadInput(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		region := register(t, c.Server, make([]byte, 64), cm.Local)
		refusal := func(ep *endpoint.Endpoint, low, high int, access cm.Access) error {
			g, err := region.Grant(ep, low, high, access)
			assert.Nil(t, g)
			return err
		}
		for _, r := range [][2]int{{-1, 8}, {8, 8}, {9, 8}, {0, 65}, {0, math.MaxInt}} {
			assert.ErrorContains(t, refusal(c.Passive, r[0], r[1], cm.RemoteRead), "the range is")
		}
		assert.ErrorContains(t, refusal(nil, 0, 8, cm.RemoteRead), "not one of")
		assert.ErrorContains(t, refusal(c.Active, 0, 8, cm.RemoteRead), "not one of")
		assert.ErrorContains(t, refusal(c.Passive, 0, 8, cm.Local), "no right")
		assert.ErrorContains(t, refusal(c.Passive, 0, 8, 0x80), "unknown access")
		assert.ErrorContains(t, refusal(c.Passive, 4, 12, cm.RemoteAtomic), "multiple of 8")
		freed := newEndpoint(t, c.Server)
		freed.Free()
		assert.ErrorIs(t, refusal(freed, 0, 8, cm.RemoteRead), net.ErrClosed)
		require.NoError(t, region.Close())
		assert.ErrorIs(t, refusal(c.Passive, 0, 8, cm.RemoteRead), net.ErrClosed)
		tell(t, c.Active, c.Passive)
	})
}

// onSimRegion runs test in a bubble, with a region and an idle endpoint.
func onSimRegion(t *testing.T, test func(*testing.T, *sim.Fabric, *endpoint.Region, *endpoint.Endpoint)) {
	synctest.Test(t, func(t *testing.T) {
		fabric := testnet.Fabric(t, sim.Config{})
		p := (&testnet.Net{Driver: fabric}).Provider(t, defaults)
		defer fabric.Clear()
		test(t, fabric, register(t, p, make([]byte, 8), cm.Local), newEndpoint(t, p))
	})
}

func TestSimGrantsAreBounded(t *testing.T) {
	onSimRegion(t, func(t *testing.T, fabric *sim.Fabric, region *endpoint.Region, ep *endpoint.Endpoint) {
		var last *endpoint.Grant
		for range endpoint.MaxGrants - 1 {
			last, _ = region.Grant(ep, 0, 8, cm.RemoteRead)
		}
		held := fabric.Hold(sim.Grant).Once()
		granted := background(func() { grant(t, region, ep, 0, 8, cm.RemoteRead) })
		<-held.Hit()
		_, err := region.Grant(ep, 0, 8, cm.RemoteRead)
		require.ErrorIs(t, err, cm.ErrLimit, "one that is under way counts")
		held.Clear()
		<-granted
		require.NoError(t, last.Close())
		grant(t, region, ep, 0, 8, cm.RemoteRead)
	})
}

func TestSimSlowGrantHoldsUpOnlyTeardown(t *testing.T) {
	for _, call := range []sim.Call{sim.Grant, sim.Revoke} {
		onSimRegion(t, func(t *testing.T, fabric *sim.Fabric, region *endpoint.Region, ep *endpoint.Endpoint) {
			held := fabric.Hold(call).Once()
			go func() { assert.NoError(t, grant(t, region, ep, 0, 8, cm.RemoteRead).Close()) }()
			<-held.Hit()
			assert.Equal(t, endpoint.Idle, ep.State())
			require.NoError(t, grant(t, region, ep, 0, 8, cm.RemoteRead).Close())
			closed := background(func() { assert.NoError(t, region.Close()) })
			require.False(t, finished(closed), call)
			held.Clear()
			require.True(t, finished(closed))
			assert.Zero(t, region.Grants())
		})
	}
}

func TestSimGrantReportsTheDevicesFailure(t *testing.T) {
	onSimRegion(t, func(t *testing.T, fabric *sim.Fabric, region *endpoint.Region, ep *endpoint.Endpoint) {
		fabric.Fail(sim.Grant, cm.ErrLimit).Once()
		_, err := region.Grant(ep, 0, 8, cm.RemoteRead)
		require.ErrorIs(t, err, cm.ErrLimit)
		g := grant(t, region, ep, 0, 8, cm.RemoteRead)
		fabric.Fail(sim.Revoke, cm.ErrDeviceRemoved)
		assert.ErrorIs(t, region.Close(), cm.ErrDeviceRemoved)
		assert.ErrorIs(t, g.Close(), cm.ErrDeviceRemoved)
		assert.Zero(t, region.Grants())
	})
}
