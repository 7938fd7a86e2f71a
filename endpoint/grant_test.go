package endpoint_test

import (
	"bytes"
	"errors"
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

func TestNetGrantOpensItsRange(t *testing.T) {
	eachThat(t, hasGrants, func(t *testing.T, c testnet.Pair) {
		memory := pattern(300_000, 1)
		want, region := bytes.Clone(memory), register(t, c.Server, memory, cm.Local)
		for _, r := range []struct{ low, high int }{{0, 1}, {4001, 204_002}, {299_000, 300_000}} {
			remote := grant(t, region, c.Passive, r.low, r.high, readWrite).Remote()
			tell(t, c.Passive, c.Active) // as the key would go
			got, data := make([]byte, remote.Len), pattern(r.high-r.low, 2)
			succeed(t, c.Active.Read(got, remote))
			same(t, want[r.low:r.high], got)
			succeed(t, c.Active.Write(data, remote))
			tell(t, c.Active, c.Passive)
			copy(want[r.low:], data)
			same(t, want, memory)
		}
	})
}

func TestNetGrantGoesInPrivateData(t *testing.T) {
	eachThat(t, hasGrants, func(t *testing.T, c testnet.Pair) {
		offer := func(p *endpoint.Provider, ep *endpoint.Endpoint, seed byte) cm.Params {
			data, _ := grant(t, register(t, p, pattern(64, seed), cm.Local), ep, 0, 64, cm.RemoteRead).Remote().MarshalBinary()
			return cm.Params{PrivateData: data}
		}
		active := newEndpoint(t, c.Client)
		connect := active.Connect(c.Listener.Addr().String(), offer(c.Client, active, 0))
		passive := getRequest(t, c.Listener)
		succeed(t, passive.Accept(offer(c.Server, passive, 1)), connect)
		for seed, ep := range []*endpoint.Endpoint{passive, active} {
			var remote cm.Remote
			require.NoError(t, remote.UnmarshalBinary(ep.PrivateData()))
			got := make([]byte, 64)
			succeed(t, ep.Read(got, remote))
			same(t, pattern(64, byte(seed)), got)
		}
	})
}

func TestNetGrantRefusesAllElse(t *testing.T) {
	const size = 64
	type setup struct {
		testnet.Pair
		t       *testing.T
		region  *endpoint.Region
		active  *endpoint.Endpoint
		passive *endpoint.Endpoint
		right   cm.Access
	}
	usual := func(s setup) *endpoint.Grant { return grant(s.t, s.region, s.passive, size, 2*size, s.right) }
	moved := func(by int) func(setup) cm.Remote {
		return func(s setup) cm.Remote {
			remote := usual(s).Remote()
			remote.Addr += uint64(by)
			return remote
		}
	}
	ended := func(end func(setup, *endpoint.Grant)) func(setup) cm.Remote {
		return func(s setup) cm.Remote {
			g := usual(s)
			end(s, g)
			return g.Remote()
		}
	}
	faults := map[string]func(setup) cm.Remote{
		"before the start": moved(-8),
		"past the end":     moved(size),
		"another connection's": func(s setup) cm.Remote {
			defer tell(s.t, s.Passive, s.Active)
			return grant(s.t, s.region, s.Passive, size, 2*size, s.right).Remote()
		},
		"missing right": func(s setup) cm.Remote {
			return grant(s.t, s.region, s.passive, size, 2*size, readWrite&^s.right).Remote()
		},
		"closed":        ended(func(s setup, g *endpoint.Grant) { require.NoError(s.t, g.Close()) }),
		"region closed": ended(func(s setup, _ *endpoint.Grant) { require.NoError(s.t, s.region.Close()) }),
		"invalidated": ended(func(s setup, g *endpoint.Grant) {
			tell(s.t, s.passive, s.active)
			succeed(s.t, s.passive.Recv(make([]byte, 8)), invalidate(s.active, g.Remote().Key))
		}),
	}
	transfers := map[cm.Access]func(*endpoint.Batch, []byte, cm.Remote){
		cm.RemoteRead:   (*endpoint.Batch).Read,
		cm.RemoteWrite:  (*endpoint.Batch).Write,
		cm.RemoteAtomic: func(b *endpoint.Batch, _ []byte, at cm.Remote) { b.FetchAdd(at, 1, nil) },
	}
	eachThat(t, hasGrants, func(t *testing.T, c testnet.Pair) {
		for name, fault := range faults {
			t.Run(name, func(t *testing.T) {
				for right, transfer := range transfers {
					memory, b := pattern(3*size, 1), pattern(8, 2)
					active, passive := testnet.Connect(t, c.Client, c.Listener)
					remote := fault(setup{c, t, register(t, c.Server, memory, cm.Local), active, passive, right})
					tell(t, passive, active)
					err := result(t, post(active, func(batch *endpoint.Batch) { transfer(batch, b, remote) }))
					if right != cm.RemoteWrite { // which may succeed once it has left
						require.ErrorIs(t, err, cm.ErrAccess)
					}
					require.ErrorIs(t, result(t, active.NotifyDisconnect()), cm.ErrAccess)
					_ = result(t, passive.NotifyDisconnect())
					same(t, pattern(3*size, 1), memory)
					same(t, pattern(8, 2), b)
					active.Free()
					passive.Free()
				}
				tell(t, c.Active, c.Passive)
			})
		}
	})
}

// The race detector sees a Write that is placed after the end, and so does the comparison.
func TestNetGrantEndsUnderWrites(t *testing.T) {
	ends := map[string]func(*endpoint.Grant, *endpoint.Region, *endpoint.Endpoint){
		"Close":          func(g *endpoint.Grant, _ *endpoint.Region, _ *endpoint.Endpoint) { _ = g.Close() },
		"region's Close": func(_ *endpoint.Grant, r *endpoint.Region, _ *endpoint.Endpoint) { _ = r.Close() },
		"Free":           func(_ *endpoint.Grant, _ *endpoint.Region, ep *endpoint.Endpoint) { ep.Free() },
	}
	eachThat(t, hasGrants, func(t *testing.T, c testnet.Pair) {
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

func TestNetSendInvalidateTellsTheKey(t *testing.T) {
	eachThat(t, hasGrants, func(t *testing.T, c testnet.Pair) {
		region := register(t, c.Server, make([]byte, 8), cm.Local)
		kept, seen := grant(t, region, c.Passive, 0, 8, cm.RemoteRead), map[uint32]bool{}
		for _, size := range []int{0, 5, 100_001} {
			g := grant(t, region, c.Passive, 0, 8, cm.RemoteRead)
			key := g.Remote().Key
			require.False(t, seen[key], "the key is used again")
			seen[key] = true
			tell(t, c.Passive, c.Active)
			var info cm.MessageInfo
			got, want := make([]byte, size), pattern(size, 1)
			succeed(t, c.Passive.RecvInfo(got, &info), post(c.Active, func(b *endpoint.Batch) { b.SendInvalidate(key, want) }))
			same(t, want, got)
			assert.Equal(t, cm.MessageInfo{Invalidated: true, Key: key}, info)
			assert.Equal(t, 1, c.Server.Stats().Grants)
			assert.NoError(t, g.Close())

			succeed(t, c.Passive.RecvInfo(got, &info), c.Active.Send(nil), c.Active.Read(make([]byte, 8), kept.Remote()))
			assert.Zero(t, info)
		}
		c.Passive.Free()
		assert.Zero(t, c.Server.Stats().Grants)
	})
}

func TestNetEarlyMessageInvalidatesOnArrival(t *testing.T) {
	eachThat(t, func(l cm.Limits) bool { return l.Grants && l.EarlyMessages }, func(t *testing.T, c testnet.Pair) {
		memory := make([]byte, 1)
		remote := grant(t, register(t, c.Server, memory, cm.Local), c.Passive, 0, 1, cm.RemoteWrite).Remote()
		succeed(t, invalidate(c.Active, remote.Key))
		c.Active.Write([]byte{1}, remote)
		require.ErrorIs(t, result(t, c.Active.NotifyDisconnect()), cm.ErrAccess)
		var info cm.MessageInfo
		succeed(t, c.Passive.RecvInfo(make([]byte, 8), &info))
		assert.Equal(t, cm.MessageInfo{Invalidated: true, Key: remote.Key}, info)
		assert.Zero(t, memory[0])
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

func TestNetGrantBadInput(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		region := register(t, c.Server, make([]byte, 64), cm.Local)
		refusal := func(ep *endpoint.Endpoint, low, high int, access cm.Access) error {
			g, err := region.Grant(ep, low, high, access)
			assert.Nil(t, g)
			return err
		}
		if !c.Server.Limits().Grants {
			assert.ErrorIs(t, refusal(c.Passive, 0, 8, cm.RemoteRead), errors.ErrUnsupported)
			return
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

func TestNetInvalidationWaitsForReadsThroughItsKey(t *testing.T) {
	eachThat(t, hasGrants, func(t *testing.T, c testnet.Pair) {
		const size = 200_000
		region := register(t, c.Server, pattern(size, 1), cm.Local)
		for _, fetch := range []func(*endpoint.Batch, cm.Remote){
			func(b *endpoint.Batch, r cm.Remote) { b.Read(make([]byte, size), r) },
			func(b *endpoint.Batch, r cm.Remote) { b.FetchAdd(r, 0, nil) },
		} {
			remote := grant(t, region, c.Passive, 0, size, cm.RemoteRead|cm.RemoteAtomic).Remote()
			tell(t, c.Passive, c.Active)
			succeed(t, c.Passive.Recv(make([]byte, 8)), post(c.Active, func(b *endpoint.Batch) {
				fetch(b, remote)
				b.SendInvalidate(remote.Key)
			}))
		}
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
