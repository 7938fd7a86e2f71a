package endpoint_test

import (
	"context"
	"errors"
	"math"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// pooled is a server with a receive pool, and a provider for its clients.
type pooled struct {
	*endpoint.RecvPool
	t              *testing.T
	ctx            context.Context
	client, server *endpoint.Provider
	listener       *endpoint.Listener
}

func newPooled(t *testing.T, n *testnet.Net, count, size int) *pooled {
	t.Helper()
	p := &pooled{t: t, ctx: testnet.Context(t), client: n.Provider(t, defaults), server: n.Provider(t, defaults)}
	var err error
	p.RecvPool, err = p.server.NewRecvPool(count, size)
	if !p.server.Limits().RecvPools {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		t.Skip("no receive pools")
	}
	require.NoError(t, err)
	p.listener = n.Listen(t, p.server)
	return p
}

// connect returns a connection whose passive side receives from the pool.
func (p *pooled) connect() (active, passive *endpoint.Endpoint) {
	p.t.Helper()
	active, connect := call(p.t, p.client, p.listener)
	passive = getRequest(p.t, p.listener)
	require.NoError(p.t, passive.RecvFrom(p.RecvPool))
	succeed(p.t, passive.Accept(noData), connect)
	return active, passive
}

func (p *pooled) next() endpoint.Message {
	p.t.Helper()
	m, err := p.Next(p.ctx)
	require.NoError(p.t, err)
	return m
}

// message returns the next one, which must be that from that endpoint.
func (p *pooled) message(from *endpoint.Endpoint, want []byte) endpoint.Message {
	p.t.Helper()
	m := p.next()
	require.False(p.t, m.Ended, "the connection ended with: %v", m.Err)
	require.True(p.t, m.Endpoint == from, "the message is another endpoint's")
	same(p.t, want, m.Bytes)
	return m
}

// end returns the Err of the next message, which must be that endpoint's end.
func (p *pooled) end(of *endpoint.Endpoint) error {
	p.t.Helper()
	m := p.next()
	require.True(p.t, m.Ended && m.Endpoint == of, "not the endpoint's end: %d bytes, and error %v", len(m.Bytes), m.Err)
	assert.Empty(p.t, m.Bytes)
	require.NoError(p.t, m.Release())
	return m.Err
}

func (p *pooled) empty() {
	p.t.Helper()
	m, err := p.Next(cancelled())
	require.ErrorIs(p.t, err, context.Canceled, "got %d bytes, ended: %v", len(m.Bytes), m.Ended)
}

// hasFree shows that count buffers are free and apart. Each goes to a client of its own, as
// one alone may not have them all.
func (p *pooled) hasFree(count int) {
	p.t.Helper()
	var held []endpoint.Message
	for i := range count {
		active, passive := p.connect()
		succeed(p.t, active.Send([]byte{byte(i)}))
		held = append(held, p.message(passive, []byte{byte(i)}))
	}
	for i, m := range held {
		same(p.t, []byte{byte(i)}, m.Bytes)
		require.Greater(p.t, cap(m.Bytes), 1, "the message has memory of its own")
		require.NoError(p.t, m.Release())
	}
}

func TestSimPoolKeepsEachEndpointsOrder(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		const clients = 6
		sizes := []int{70_001, 0, 1, 4097}
		p := newPooled(t, n, clients*len(sizes), 70_001)
		index := map[*endpoint.Endpoint]int{}
		var batches []*endpoint.Batch
		for i := range clients {
			active, passive := p.connect()
			index[passive], batches = i, append(batches, active.NewBatch())
		}
		for round := range 3 {
			content := func(client, i int) []byte { return pattern(sizes[i], byte(round*64+client*8+i)) }
			var reqs []*irp.Request
			for client, b := range batches {
				for i := range sizes {
					b.Send(content(client, i))
				}
				reqs = append(reqs, b.Post())
			}
			var seen [clients]int
			for range clients * len(sizes) {
				m := p.next()
				require.False(t, m.Ended, m.Err)
				client := index[m.Endpoint]
				same(t, content(client, seen[client]), m.Bytes)
				assert.LessOrEqual(t, cap(m.Bytes), 70_001, "an append could reach the next buffer")
				seen[client]++
				require.NoError(t, m.Release())
			}
			succeed(t, reqs...)
			p.empty()
		}
	})
}

func TestSimPoolServesTheActiveSide(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		p := newPooled(t, n, 2, 8)
		l, active := n.Listen(t, p.client), newEndpoint(t, p.server)
		require.NoError(t, active.RecvFrom(p.RecvPool))
		connect := active.Connect(l.Addr().String(), noData)
		passive := getRequest(t, l)
		succeed(t, passive.Accept(noData), connect)
		tell(t, active, passive)
		succeed(t, passive.Send([]byte("reply")))
		p.message(active, []byte("reply"))

		refused := newEndpoint(t, p.server)
		require.NoError(t, refused.RecvFrom(p.RecvPool))
		require.NoError(t, l.Close())
		require.ErrorIs(t, result(t, refused.Connect(l.Addr().String(), noData)), cm.ErrRefused)
		require.ErrorIs(t, p.end(refused), cm.ErrRefused)
	})
}

func TestSimPoolTellsOfTheEndLast(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		p := newPooled(t, n, 8, 8)
		count := 8
		if p.server.Limits().EarlyMessages {
			count = 100 // most of which still wait for a buffer at the end
		}
		active, passive := p.connect()
		for i := range count {
			succeed(t, active.Send([]byte{byte(i)}))
		}
		succeed(t, active.Flush(), active.Disconnect())
		eventually(t, "the end", func() bool { return passive.State() == endpoint.Disconnected })
		var kept []endpoint.Message // as by a server that releases when it hears of the end
		for i := range count {
			kept = append(kept, p.message(passive, []byte{byte(i)}))
		}
		require.NoError(t, p.end(passive))
		for i, m := range kept {
			same(t, []byte{byte(i)}, m.Bytes)
			require.NoError(t, m.Release())
			require.ErrorIs(t, m.Release(), endpoint.ErrState)
		}
		assert.Equal(t, 8, p.server.Stats().Pools.Free)
		succeed(t, passive.NotifyDisconnect(), passive.Disconnect())
		passive.Free()
		p.empty()
		assert.Zero(t, p.server.Stats().Unreceived)
	})
}

func TestSimPoolMessageOutlivesItsEndpoint(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		p := newPooled(t, n, 4, 8)
		active, passive := p.connect()
		succeed(t, active.Send([]byte("taken")), active.Send([]byte("queued")), active.Flush())
		taken := p.message(passive, []byte("taken"))
		passive.Free()
		require.NoError(t, p.message(passive, []byte("queued")).Release())
		p.empty()
		assert.Equal(t, "taken", string(taken.Bytes))
		require.NoError(t, taken.Release())
		p.hasFree(4)
	})
}

func TestSimPoolTellsWhyAConnectionFailed(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		p := newPooled(t, n, 1, 8)
		active, passive := p.connect()
		active.Send(make([]byte, 9))
		require.ErrorIs(t, p.end(passive), cm.ErrTooLong)
		require.ErrorIs(t, result(t, passive.NotifyDisconnect()), cm.ErrTooLong)
		p.hasFree(1)
	})
}

func TestNetFloodLeavesHalfThePoolToOthers(t *testing.T) {
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) {
		const count, flood = 8, 500
		p := newPooled(t, n, count, 8)
		flooder, flooded := p.connect()
		b := flooder.NewBatch()
		for i := range flood {
			b.Send([]byte{byte(i)})
		}
		succeed(t, b.Post(), flooder.Flush())
		var held []endpoint.Message
		for i := range count / 2 {
			held = append(held, p.message(flooded, []byte{byte(i)}))
		}
		p.empty()
		p.hasFree(count / 2)
		for i := count / 2; i < flood; i++ {
			require.NoError(t, held[0].Release())
			held = append(held[1:], p.message(flooded, []byte{byte(i)}))
		}
	})
}

func TestSimReleasingTwiceChangesNothing(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		p := newPooled(t, n, 1, 8)
		active, passive := p.connect()
		succeed(t, active.Send([]byte("old")))
		old := p.message(passive, []byte("old"))
		require.NoError(t, old.Release())
		require.ErrorIs(t, old.Release(), endpoint.ErrState)

		succeed(t, active.Send([]byte("new")))
		inItsPlace := p.message(passive, []byte("new"))
		require.ErrorContains(t, old.Release(), "released already")
		errs := make([]error, 2)
		together(func() { errs[0] = inItsPlace.Release() }, func() { errs[1] = inItsPlace.Release() })
		assert.NotEqual(t, errs[0] == nil, errs[1] == nil, "exactly one succeeds: %v", errs)
		require.NoError(t, endpoint.Message{}.Release())
		p.hasFree(1)
	})
}

func TestSimPoolRefusesBadInput(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		p := newPooled(t, n, 2, 8)
		before := p.server.Stats().Alive
		for _, shape := range [][2]int{{0, 8}, {8, 0}, {-1, -1}, {endpoint.MaxPending + 1, 1}, {2, math.MaxInt}} {
			_, err := p.server.NewRecvPool(shape[0], shape[1])
			require.ErrorContains(t, err, "the pool is", shape)
		}
		_, err := n.Provider(t, endpoint.Config{MaxRegistered: 4096}).NewRecvPool(2, 4096)
		require.ErrorIs(t, err, cm.ErrLimit)
		assert.Equal(t, before, p.server.Stats().Alive)

		closed, err := p.server.NewRecvPool(1, 1)
		require.NoError(t, err)
		require.NoError(t, closed.Close())
		active, connect := call(t, p.client, p.listener)
		passive := getRequest(t, p.listener)
		require.ErrorContains(t, newEndpoint(t, p.client).RecvFrom(p.RecvPool), "not one of this provider's")
		require.ErrorContains(t, passive.RecvFrom(nil), "not one of this provider's")
		require.ErrorIs(t, passive.RecvFrom(closed), net.ErrClosed)
		require.NoError(t, passive.RecvFrom(p.RecvPool))
		require.ErrorIs(t, passive.RecvFrom(p.RecvPool), endpoint.ErrState)
		require.ErrorIs(t, passive.Recv(make([]byte, 8)).Err(), endpoint.ErrState)
		succeed(t, passive.Accept(noData), connect)
		succeed(t, active.Send([]byte("still")))
		p.message(passive, []byte("still"))

		receiving := newEndpoint(t, p.server)
		receiving.Recv(nil)
		require.ErrorIs(t, receiving.RecvFrom(p.RecvPool), endpoint.ErrState)
		receiving.Free()
		require.ErrorIs(t, receiving.RecvFrom(p.RecvPool), net.ErrClosed)
		active, passive = testnet.Connect(t, p.client, p.listener)
		require.ErrorIs(t, passive.RecvFrom(p.RecvPool), endpoint.ErrState)
		tell(t, active, passive)
	})
}

func TestNetPoolClose(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p := newPooled(t, n, 4, 8)
		active, passive := p.connect()
		bystander, itsPeer := testnet.Connect(t, p.client, p.listener)
		_, connect := call(t, p.client, p.listener)
		unanswered := getRequest(t, p.listener)
		require.NoError(t, unanswered.RecvFrom(p.RecvPool))
		succeed(t, active.Send([]byte("taken")), active.Send([]byte("queued")), active.Flush())
		taken := p.message(passive, []byte("taken"))

		closePool := func() {
			assert.NoError(t, p.Close())
			assert.Equal(t, endpoint.Disconnected, passive.State())
			assert.Zero(t, p.server.Stats().RecvPools+p.server.Stats().Regions)
		}
		together(closePool, closePool)
		require.NoError(t, p.message(passive, []byte("queued")).Release())
		require.ErrorContains(t, p.end(passive), "pool was closed")
		require.ErrorIs(t, p.end(unanswered), cm.ErrDisconnected)
		_, err := p.Next(p.ctx)
		require.ErrorIs(t, err, net.ErrClosed)
		assert.Equal(t, "taken", string(taken.Bytes))
		require.NoError(t, taken.Release())
		require.Error(t, result(t, connect))
		_ = result(t, active.NotifyDisconnect())
		tell(t, bystander, itsPeer)
	})
}

func TestSimPoolCloseEndsAnIdleEndpoint(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		p := newPooled(t, n, 1, 8)
		idle := newEndpoint(t, p.server)
		require.NoError(t, idle.RecvFrom(p.RecvPool))
		receive(t, background(func() { assert.NoError(t, p.Close()) }))
		require.Error(t, result(t, idle.Connect(n.Listen(t, p.client).Addr().String(), noData)))
	})
}

func TestNetPoolCloseCountsWhatItDrops(t *testing.T) {
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		p := newPooled(t, n, 1, 8)
		active, passive := p.connect()
		succeed(t, active.Send([]byte("a")), active.Send([]byte("b")), active.Send([]byte("c")), active.Flush())
		require.NoError(t, p.Close())
		require.NoError(t, p.message(passive, []byte("a")).Release())
		require.ErrorIs(t, p.end(passive), cm.ErrDisconnected)
		assert.EqualValues(t, 2, p.server.Stats().Unreceived)
	})
}

func TestSimProviderCloseClosesItsPools(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		p := newPooled(t, n, 2, 8)
		active, passive := p.connect()
		succeed(t, active.Send([]byte("kept")), active.Flush())
		kept := p.message(passive, []byte("kept"))
		woken := background(func() {
			_, err := p.Next(p.ctx)
			assert.ErrorIs(t, err, net.ErrClosed)
		})
		require.NoError(t, p.server.Close())
		receive(t, woken)
		assert.Equal(t, "kept", string(kept.Bytes))
		require.NoError(t, errors.Join(kept.Release(), p.Close()))
		_, err := p.server.NewRecvPool(1, 1)
		require.ErrorIs(t, err, net.ErrClosed)
	})
}

// Release lets a waiting connection draw, which Free and Close must not be hurt by.
func TestNetPoolTeardownUnderTraffic(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		for range 5 {
			const clients, each = 4, 16
			p := newPooled(t, n, 4, 8)
			var actives []*endpoint.Endpoint
			fs := []func(){func() { assert.NoError(t, p.Close()) }}
			for i := range clients {
				active, passive := p.connect()
				actives = append(actives, active)
				fs = append(fs, []func(){active.Free, passive.Free}[i%2])
			}
			for i := range clients * each {
				_ = actives[i%clients].Send([]byte{byte(i / clients)}).Err()
			}
			seen := map[*endpoint.Endpoint]byte{}
			m, err := p.Next(p.ctx)
			ended := background(func() { together(fs...) })
			for ; err == nil; m, err = p.Next(p.ctx) {
				if !m.Ended {
					require.Equal(t, []byte{seen[m.Endpoint]}, m.Bytes)
					seen[m.Endpoint]++
				}
				require.NoError(t, m.Release())
			}
			require.ErrorIs(t, err, net.ErrClosed)
			receive(t, ended)
		}
	})
}

// withoutPools has limits that deny its pools.
type withoutPools struct {
	cm.Driver
	cm.Transport
}

func (d withoutPools) Open(options cm.Options) (_ cm.Transport, err error) {
	d.Transport, err = d.Driver.Open(options)
	return d, err
}

func (d withoutPools) Limits() cm.Limits {
	limits := d.Transport.Limits()
	limits.RecvPools = false
	return limits
}

func TestSimPoolNeedsTheLimit(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		n.Driver = withoutPools{Driver: n.Driver}
		p := n.Provider(t, defaults)
		_, err := p.NewRecvPool(1, 1)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		assert.Zero(t, p.Stats().Alive)
	})
}

func TestNetPoolOrCloseTellsOfALoss(t *testing.T) {
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		for _, taken := range []bool{true, false} {
			p := newPooled(t, n, 1, 8)
			active, passive := p.connect()
			succeed(t, passive.Send([]byte("unwanted")))
			active.Free()
			if taken {
				require.ErrorIs(t, p.end(passive), cm.ErrUndelivered)
				require.NoError(t, p.server.Close())
			} else {
				eventually(t, "the loss", func() bool { return p.server.Stats().Undelivered == 1 })
				require.ErrorIs(t, p.server.Close(), cm.ErrUndelivered)
			}
		}
	})
}
