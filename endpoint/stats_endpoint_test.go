package endpoint_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/rdmanet"
	"github.com/wv/wv/tests/testnet"
)

func count(transfers, bytes int64) endpoint.Count {
	return endpoint.Count{Transfers: transfers, Bytes: bytes}
}

func TestNetTrafficIsCountedByKind(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		access := readWrite
		if c.Client.Limits().Atomics {
			access |= cm.RemoteAtomic
		}
		remote := register(t, c.Server, make([]byte, 128), access).Remote()
		tell(t, c.Active, c.Passive)
		succeed(t, c.Active.Write(make([]byte, 10), remote), c.Active.Read(make([]byte, 20), remote), c.Active.Flush())
		require.Error(t, result(t, c.Active.Write(make([]byte, 129), remote)))
		want := endpoint.Traffic{Sends: count(3, 5+2*7), Writes: count(5, 10+2*110), Reads: count(3, 20+2*30)}

		b := c.Active.NewBatch()
		for range 2 {
			in := c.Passive.Recv(make([]byte, 100))
			b.Write(make([]byte, 100), remote)
			b.Write(make([]byte, 10), remote)
			b.Read(make([]byte, 30), remote)
			b.Send(make([]byte, 3), make([]byte, 4))
			if c.Client.Limits().Atomics {
				b.FetchAdd(remote, 1, nil)
				want.Atomics = count(want.Atomics.Transfers+1, want.Atomics.Bytes+8)
			}
			succeed(t, b.Post(), in)
		}
		succeed(t, b.Post()) // empty

		s := c.Active.Stats()
		s.OnLink, s.Path, s.PathNote = 0, "", ""
		assert.Equal(t, endpoint.ConnStats{ID: 1, State: endpoint.Connected, Local: c.Active.LocalAddr(), Remote: c.Active.RemoteAddr(), Done: want}, s)
		assert.Equal(t, []*endpoint.Endpoint{c.Active}, c.Client.Endpoints())
		assert.Equal(t, want, c.Client.Stats().Traffic)
		c.Active.Free()
		assert.Empty(t, c.Client.Endpoints())
		assert.Equal(t, want, c.Active.Stats().Done, "after Free")
		assert.Equal(t, want, c.Client.Stats().Traffic, "after Free")
		assert.Equal(t, endpoint.Traffic{Recvs: want.Sends}, c.Server.Stats().Traffic)
	})
}

func TestNetPoolsAreCounted(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p := newPooled(t, n, 8, 16)
		active, passive := p.connect()
		succeed(t, active.Send([]byte("one")), active.Send([]byte("three")))
		eventually(t, "both arrive", func() bool { return passive.Stats().Done.Recvs == count(2, 8) })
		assert.Equal(t, endpoint.PoolStats{Buffers: 8, Free: 6, Queued: 2}, p.server.Stats().Pools)
		m := p.next()
		assert.Equal(t, endpoint.PoolStats{Buffers: 8, Free: 6, Queued: 1}, p.server.Stats().Pools)
		require.NoError(t, m.Release())
		passive.Free()
		s := p.server.Stats()
		assert.Equal(t, endpoint.PoolStats{Buffers: 8, Free: 7, Queued: 1}, s.Pools)
		assert.Equal(t, count(2, 8), s.Traffic.Recvs)
	})
}

func TestNetStreamsAreCounted(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		client, server := n.Provider(t, defaults), n.Provider(t, defaults)
		if !server.Limits().EarlyMessages {
			t.Skip("the stream is ordinary messages")
		}
		ln, err := rdmanet.Listen(server, n.AnyPort())
		require.NoError(t, err)
		defer ln.Close()
		accepted := background(func() {
			_, err := ln.Accept()
			assert.NoError(t, err)
		})
		conn, err := rdmanet.Dial(testnet.Context(t), client, ln.Addr().String())
		require.NoError(t, err)
		receive(t, accepted)
		_, err = conn.Write(make([]byte, 1000))
		require.NoError(t, err)
		eventually(t, "the bytes are unread", func() bool { return server.Stats().HeldBytes == 1000 })
		assert.EqualValues(t, 1000, server.Stats().Traffic.Recvs.Bytes)
		assert.EqualValues(t, 1000, client.Stats().Traffic.Sends.Bytes)
	})
}

// A scrape that saw a counter fall would take that for a restart.
func TestNetTotalsNeverFall(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, defaults)
		l := n.Listen(t, p)
		const rounds = 30
		done := make(chan struct{})
		scraper := background(func() {
			for last := int64(0); ; time.Sleep(20 * time.Microsecond) {
				for _, ep := range p.Endpoints() {
					ep.Stats()
				}
				now := p.Stats().Traffic.Recvs.Transfers
				assert.GreaterOrEqual(t, now, last)
				last = now
				select {
				case <-done:
					return
				default:
				}
			}
		})
		for range rounds {
			active, passive := testnet.Connect(t, p, l)
			tell(t, active, passive)
			active.Free()
			passive.Free()
		}
		close(done)
		receive(t, scraper)
		assert.Equal(t, count(rounds, 5*rounds), p.Stats().Traffic.Recvs)
	})
}

func TestSimOldestPending(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		s := newTallied(t, n)
		active, _ := s.connect(t)
		remote := register(t, s.server, make([]byte, 8), readWrite).Remote()
		active.Recv(nil)
		time.Sleep(time.Hour)
		assert.Zero(t, s.client.Stats().Waiting, "a receive may wait for ever")

		stall := s.near.Stall()
		first := active.Read(make([]byte, 8), remote)
		time.Sleep(endpoint.StuckAfter - 1)
		assert.Equal(t, endpoint.NotStuck, active.Stats().Stuck)
		b := active.NewBatch()
		b.Write(make([]byte, 3), remote)
		b.Read(make([]byte, 4), remote)
		second, flush := b.Post(), active.Flush()
		time.Sleep(time.Nanosecond)

		got := active.Stats()
		assert.Equal(t, endpoint.Pending{Traffic: endpoint.Traffic{Recvs: count(1, 0), Writes: count(1, 3), Reads: count(2, 12)}, Flushes: 1}, got.Pending)
		assert.Equal(t, endpoint.StuckAfter, got.Oldest)
		assert.Equal(t, "read", got.OldestOp)
		want := endpoint.Waiting{Oldest: endpoint.StuckAfter}
		want.Stuck[endpoint.NoAnswer] = 1
		assert.Equal(t, want, s.client.Stats().Waiting)

		stall.Clear()
		succeed(t, first, second, flush)
		assert.Zero(t, s.client.Stats().Waiting)

		s.near.Stall()
		time.Sleep(time.Hour)
		b.Post()
		time.Sleep(time.Millisecond)
		assert.Equal(t, time.Millisecond, active.Stats().Oldest, "a batch is new each time")
	})
}

func TestSimStatsDoNotWaitForTheDevice(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		s := newTallied(t, n)
		active, passive := s.connect(t)
		passive.Recv(nil)
		hold := s.near.Hold(sim.Post)
		sent := background(func() { active.Send(nil) })
		<-hold.Hit()
		assert.Equal(t, "send", active.Stats().OldestOp)
		time.Sleep(endpoint.StuckAfter)
		assert.Equal(t, endpoint.NoAnswer, active.Stats().Stuck)
		hold.Clear()
		<-sent
	})
}

func TestSimLinksAndLingeringAreCounted(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		nic := n.Driver.(*sim.Fabric).NewDevice()
		near := &testnet.Net{Driver: mux.Driver{Over: nic}, Host: n.Host, MayLose: true}
		far := &testnet.Net{Driver: mux.Driver{Over: n.Driver}, Host: n.Host}
		client, server := near.Provider(t, defaults), far.Provider(t, defaults)
		l := far.Listen(t, server)
		active, _ := testnet.Connect(t, client, l)
		second, passive := testnet.Connect(t, client, l)
		assert.Equal(t, []uint64{1, 2, 2}, []uint64{active.Stats().OnLink, second.Stats().OnLink, passive.Stats().OnLink})
		assert.Equal(t, cm.Links{Open: 1, Established: 1}, client.Stats().Links)

		succeed(t, active.Send([]byte("x")))
		assert.Zero(t, client.Stats().Lingering)
		nic.Stall()
		succeed(t, active.Disconnect())
		assert.Equal(t, 1, client.Stats().Lingering)
		active.Free()
		assert.Equal(t, 1, client.Stats().Lingering, "after Free")

		nic.Partition(nil)
		nic.Clear()
		synctest.Wait()
		s := client.Stats()
		assert.Equal(t, cm.Links{Established: 1, Broken: 1, CopiedBytes: 1}, s.Links)
		assert.Zero(t, s.Lingering)
		assert.EqualValues(t, 1, s.Undelivered)
	})
}

func TestSimAFlushAfterTheEndIsPending(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		nic := n.Driver.(*sim.Fabric).NewDevice()
		near := &testnet.Net{Driver: mux.Driver{Over: nic}, Host: n.Host}
		far := &testnet.Net{Driver: mux.Driver{Over: n.Driver}, Host: n.Host}
		active, passive := testnet.Connect(t, near.Provider(t, defaults), far.Listen(t, far.Provider(t, defaults)))
		passive.Recv(make([]byte, 1))
		succeed(t, active.Send([]byte("x")))
		stall := nic.Stall()
		before := active.Flush()
		succeed(t, active.Disconnect())
		time.Sleep(endpoint.StuckAfter)
		after := active.Flush()

		s := active.Stats()
		assert.Equal(t, endpoint.Pending{Flushes: 2}, s.Pending)
		assert.Equal(t, endpoint.StuckAfter, s.Oldest)
		assert.Equal(t, "flush", s.OldestOp)
		assert.Equal(t, endpoint.NoAnswer, s.Stuck)

		stall.Clear()
		succeed(t, before, after)
		assert.Equal(t, endpoint.NotStuck, active.Stats().Stuck)
	})
}

func TestSimAnUnusedLinkIsNotBroken(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		n.Driver = mux.Driver{Over: n.Driver}
		c := n.Pair(t)
		tell(t, c.Active, c.Passive)
		require.NoError(t, c.Client.Close())
		time.Sleep(time.Minute)
		assert.Equal(t, cm.Links{Established: 1, CopiedBytes: 5}, c.Client.Stats().Links)
		assert.Equal(t, cm.Links{Established: 1, CopiedBytes: 5}, c.Server.Stats().Links)
	})
}
