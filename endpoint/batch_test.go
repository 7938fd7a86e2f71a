package endpoint_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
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

// await waits as a program does, by polling where it can, and never cancels.
func await(t *testing.T, req *irp.Request) error {
	t.Helper()
	err := req.Await(testnet.Context(t))
	require.NotErrorIs(t, err, context.DeadlineExceeded)
	return err
}

// cut divides a copy of b into count slices that are not adjacent. Some may be empty.
func cut(random *rand.Rand, b []byte, count int) (parts [][]byte) {
	for range count - 1 {
		n := random.IntN(min(len(b), 2*len(b)/(count-len(parts))) + 1)
		parts, b = append(parts, bytes.Clone(b[:n])), b[n:]
	}
	return append(parts, bytes.Clone(b))
}

func at(remote cm.Remote, offset, size int) cm.Remote {
	return remote.Slice(uint64(offset), uint64(offset+size))
}

// mixedBatches posts one batch again and again, with random Writes, Reads and gathered Sends.
func mixedBatches(t *testing.T, c testnet.Pair, sizes []int) {
	const rounds, mostPieces = 8, 12
	random := rand.New(rand.NewPCG(1, 2))
	slot := slices.Max(sizes) + 1
	source := register(t, c.Server, pattern(mostPieces*slot, 1), cm.RemoteRead)
	target := register(t, c.Server, make([]byte, mostPieces*slot), cm.RemoteWrite)
	written := make([]byte, mostPieces*slot)
	before := c.Client.Stats().Alive
	b := c.Active.NewBatch()
	for range rounds {
		var checks []func()
		total := 0
		for i := range 1 + random.IntN(mostPieces) {
			data := pattern(sizes[random.IntN(len(sizes))], byte(random.Uint32()))
			switch random.IntN(3) {
			case 0:
				b.Write(data, at(target.Remote(), i*slot, len(data)))
				copy(written[i*slot:], data)
			case 1:
				b.Read(data, at(source.Remote(), i*slot, len(data)))
				checks = append(checks, func() { same(t, source.Bytes()[i*slot:][:len(data)], data) })
			default:
				data = data[:min(len(data), c.Client.Limits().MaxMessage)]
				got := make([]byte, len(data)+1)
				in := c.Passive.Recv(got)
				b.Send(cut(random, data, 1+random.IntN(5))...)
				checks = append(checks, func() {
					require.NoError(t, await(t, in))
					same(t, data, got[:in.N()])
				})
			}
			total += len(data)
		}
		req := b.Post()
		require.NoError(t, await(t, req))
		assert.Equal(t, total, req.N())
		for _, check := range checks {
			check()
		}
		tell(t, c.Active, c.Passive)
		same(t, written, target.Bytes())
	}
	assert.Equal(t, before, c.Client.Stats().Alive)
}

func TestNetBatchOfMixedPieces(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		mixedBatches(t, n.Pair(t), []int{0, 1, 3, 63, 257, 1461, 4097, 32<<10 + 1, 70_001})
	})
}

func TestSimBatchOnASmallNIC(t *testing.T) {
	for name, registered := range map[string]int64{"plenty": 0, "two pieces": 2 * smallMessage} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				_, c := onSmallNIC(t, n, endpoint.Config{MaxRegistered: registered})
				mixedBatches(t, c, []int{0, 1, smallBounce, smallBounce + 1, smallMessage, smallMessage + 1, 5*smallMessage + 3})
			})
		})
	}
}

// Each Write covers the second byte of the one before, so the result shows their order.
func TestNetBatchLongerThanAChain(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		count := 2*max(c.Client.Limits().MaxChain, 8) + 1
		data, back := pattern(count, 1), make([]byte, count)
		target := register(t, c.Server, make([]byte, count+1), readWrite)
		b := c.Active.NewBatch()
		for i := range count {
			b.Write([]byte{data[i], ^data[i]}, at(target.Remote(), i, 2))
		}
		for i := range count {
			b.Read(back[i:i+1], at(target.Remote(), i, 1))
		}
		req := b.Post()
		require.NoError(t, await(t, req))
		assert.Equal(t, 3*count, req.N())
		same(t, data, back)
	})
}

func TestNetBatchGathersAnyNumberOfSlices(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		most := max(c.Client.Limits().MaxBuffers, 1)
		b := c.Active.NewBatch()
		for _, count := range []int{0, 1, most, most + 1, 2*most + 1} {
			data, got := pattern(3*count, byte(count)), make([]byte, 3*count+1)
			parts := [][]byte{nil, {}}
			for part := range slices.Chunk(data, 3) {
				parts = append(parts, bytes.Clone(part), nil)
			}
			in := c.Passive.Recv(got)
			b.Send(parts...)
			clear(parts) // the list is the caller's at once, unlike the bytes
			succeed(t, b.Post(), in)
			same(t, data, got[:in.N()])
		}
	})
}

func TestNetEmptyBatchKeepsItsPlace(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		b := c.Active.NewBatch()
		succeed(t, b.Post(), c.Active.Flush())
		source := register(t, c.Server, make([]byte, 1<<20), cm.RemoteRead)
		read, empty := c.Active.Read(make([]byte, 1<<20), source.Remote()), b.Post()
		succeed(t, empty)
		require.NoError(t, read.Err())
		assert.Zero(t, empty.N())
		succeed(t, c.Active.Disconnect(), c.Passive.NotifyDisconnect())
		require.ErrorIs(t, b.Post().Err(), cm.ErrDisconnected)
	})
}

func TestSimBatchIsCheckedAsAWhole(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		target := register(t, c.Server, make([]byte, 8), readWrite)
		b := c.Active.NewBatch()
		megabyte := make([]byte, 1<<20)
		for _, bad := range []struct {
			add  func()
			want error
		}{
			{func() { b.Write(make([]byte, 9), target.Remote()) }, cm.ErrAccess},
			{func() { b.Read(make([]byte, 9), target.Remote()) }, cm.ErrAccess},
			{func() { b.Send(slices.Repeat([][]byte{megabyte}, c.Client.Limits().MaxMessage>>20+1)...) }, cm.ErrLimit},
		} {
			b.Write([]byte("too soon"), target.Remote())
			b.Send([]byte("unwanted"))
			bad.add()
			b.Write([]byte("too late"), target.Remote())
			req := b.Post()
			require.ErrorIs(t, req.Err(), bad.want)
			require.ErrorContains(t, req.Err(), "piece 3")
			require.NotErrorIs(t, req.Err(), cm.ErrDisconnected)
			assert.Zero(t, req.N())
			tell(t, c.Active, c.Passive)
			same(t, make([]byte, 8), target.Bytes())
		}
		b.Write([]byte("accepted"), target.Remote())
		succeed(t, b.Post())
		tell(t, c.Active, c.Passive)
		assert.Equal(t, "accepted", string(target.Bytes()))
	})
}

func TestSimBatchBehindAnUnseenRefusalEndsTheConnection(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		for _, sameBatch := range []bool{true, false} {
			c := n.Pair(t)
			target := register(t, c.Server, make([]byte, 4), cm.RemoteWrite)
			b := c.Active.NewBatch()
			b.Write([]byte("too long"), target.Remote())
			b.Post()
			if !sameBatch {
				b = c.Active.NewBatch()
			}
			b.Write([]byte("next"), target.Remote())
			require.ErrorIs(t, result(t, b.Post()), cm.ErrDisconnected)
			require.ErrorIs(t, result(t, c.Active.NotifyDisconnect()), cm.ErrAccess)
			_ = result(t, c.Passive.NotifyDisconnect())
			same(t, make([]byte, 4), target.Bytes())
		}
	})
}

func TestNetNothingFollowsAPieceThatFails(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		for _, behind := range []int{1, 2100} {
			c := n.Pair(t)
			target := register(t, c.Server, make([]byte, 8), readWrite)
			readOnly := register(t, c.Server, make([]byte, 4), cm.RemoteRead)
			in := c.Passive.Recv(make([]byte, 8))
			b := c.Active.NewBatch()
			b.Write([]byte("good"), target.Remote())
			b.Write([]byte("deny"), readOnly.Remote())
			for range behind {
				b.Write([]byte("late"), at(target.Remote(), 4, 4))
			}
			b.Send([]byte("late"))
			b.Read(make([]byte, 8), target.Remote()) // cannot succeed early, as the others may
			req := b.Post()
			err := await(t, req)
			require.ErrorIs(t, err, cm.ErrDisconnected)
			names(t, err, "batch", c.Active.RemoteAddr().String())
			faulted(t, c.Client, errors.Join(err, result(t, c.Active.NotifyDisconnect())), cm.ErrAccess)
			assert.Zero(t, req.N())
			require.ErrorIs(t, result(t, in), cm.ErrDisconnected)
			assert.Equal(t, "good\x00\x00\x00\x00", string(target.Bytes()))
		}
	})
}

// inFlight returns a batch that stays pending until the fault is cleared, and then writes "first".
func inFlight(t *testing.T, n *testnet.Net) (c testnet.Pair, b *endpoint.Batch, req *irp.Request, target *endpoint.Region, resume func()) {
	nic, c := onSmallNIC(t, n, defaults)
	target = register(t, c.Server, make([]byte, 5), cm.RemoteWrite)
	stall := nic.Stall()
	b = c.Active.NewBatch()
	for i, letter := range []byte("first") {
		b.Write([]byte{letter}, at(target.Remote(), i, 1))
	}
	return c, b, b.Post(), target, stall.Clear
}

func TestSimBatchInFlightIsLeftAlone(t *testing.T) {
	for name, add := range map[string]func(*endpoint.Batch, cm.Remote){
		"Write": func(b *endpoint.Batch, r cm.Remote) { b.Write([]byte("wrong"), r) },
		"Read":  func(b *endpoint.Batch, r cm.Remote) { b.Read(make([]byte, 5), r) },
		"Send":  func(b *endpoint.Batch, _ cm.Remote) { b.Send([]byte("wr"), []byte("ong")) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				c, b, req, target, resume := inFlight(t, n)
				add(b, target.Remote())
				again := b.Post()
				require.ErrorIs(t, again.Err(), endpoint.ErrState)
				require.ErrorContains(t, again.Err(), "in flight")
				require.ErrorIs(t, req.Err(), irp.ErrPending)
				resume()
				succeed(t, req)
				assert.Equal(t, 5, req.N())

				b.Write([]byte("after"), target.Remote()) // would follow the piece that was left out
				require.ErrorIs(t, b.Post().Err(), endpoint.ErrState)
				tell(t, c.Active, c.Passive)
				assert.Equal(t, "first", string(target.Bytes()))

				b.Write([]byte("again"), target.Remote())
				succeed(t, b.Post())
				assert.Equal(t, "again", string(target.Bytes()))
			})
		})
	}
}

func TestSimCancellingABatchEndsTheConnection(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		c, b, req, target, resume := inFlight(t, n)
		behind := c.Active.Send(nil)
		require.ErrorIs(t, req.Wait(cancelled()), context.Canceled)
		require.ErrorIs(t, result(t, behind), cm.ErrDisconnected)
		resume()
		same(t, make([]byte, 5), target.Bytes())
		err := b.Post().Err()
		require.ErrorIs(t, err, cm.ErrDisconnected)
		require.NotErrorIs(t, err, context.Canceled, "the last Post's result")
	})
}

func TestNetTeardownLeavesABatchsBuffersAlone(t *testing.T) {
	eachTeardown(t, func(t *testing.T, c testnet.Pair, teardown func()) {
		const pieces, size = 1500, 512
		source := register(t, c.Server, pattern(size, 1), cm.RemoteRead)
		local := register(t, c.Client, make([]byte, pieces*size), cm.Local).Bytes()
		b := c.Active.NewBatch()
		for piece := range slices.Chunk(local, size) {
			b.Read(piece, source.Remote())
		}
		req := b.Post()
		teardown()
		if err := req.Err(); err != nil {
			require.ErrorIs(t, err, net.ErrClosed)
		} else {
			same(t, bytes.Repeat(source.Bytes(), pieces), local)
		}
		clear(local)
		_ = result(t, c.Passive.NotifyDisconnect())
		same(t, make([]byte, len(local)), local)
		b.Send([]byte("too late"))
		require.ErrorIs(t, b.Post().Err(), net.ErrClosed)
	})
}

func TestSimBatchWithARegionOfAnotherProvider(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		foreign := register(t, n.Provider(t, defaults), pattern(8192, 1), readWrite)
		target := register(t, c.Server, make([]byte, 8192), cm.RemoteWrite)
		b := c.Active.NewBatch()
		b.Write(foreign.Bytes(), target.Remote()) // as a buffer, it is a slice like any other
		succeed(t, b.Post())
		tell(t, c.Active, c.Passive)
		same(t, foreign.Bytes(), target.Bytes())

		got := make([]byte, 8)
		b.Read(got, foreign.Remote())
		err := result(t, b.Post())
		require.ErrorIs(t, err, cm.ErrDisconnected)
		faulted(t, c.Client, err, cm.ErrAccess)
		same(t, make([]byte, 8), got)
		n.MayLose = true
	})
}

// fewBuffers is sim with a limit on gathering. Unlike smallNIC, it needs no registrations.
type fewBuffers struct {
	cm.Driver
	cm.Transport
}

type fewBuffersID struct{ cm.ID }

func (d fewBuffers) Open(options cm.Options) (_ cm.Transport, err error) {
	d.Transport, err = d.Driver.Open(options)
	return d, err
}

func (d fewBuffers) Limits() cm.Limits {
	limits := d.Transport.Limits()
	limits.MaxBuffers = 2
	return limits
}

func (d fewBuffers) NewID(sink cm.Sink) (cm.ID, error) {
	id, err := d.Transport.NewID(sink)
	return fewBuffersID{id}, err
}

func (id fewBuffersID) Post(first *cm.Op) error {
	for op := first; op != nil; op = op.Next {
		if len(op.More) > 1 {
			return errors.New("a Send has more than MaxBuffers")
		}
	}
	return id.ID.Post(first)
}

func TestSimBatchKeepsToMaxBuffersInEveryPiece(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		n.Driver = fewBuffers{Driver: n.Driver}
		mixedBatches(t, n.Pair(t), []int{0, 1, 100})
	})
}

// Only the device can tell that it has no room for a message, so earlier pieces have started.
func TestSimBatchBreaksOffAtAPieceThatCannotBeRegistered(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		_, c := onSmallNIC(t, n, endpoint.Config{MaxRegistered: smallBounce})
		target := register(t, c.Server, make([]byte, 2), cm.RemoteWrite)
		c.Passive.Recv(make([]byte, smallMessage))
		b := c.Active.NewBatch()
		b.Write([]byte{1}, target.Remote())
		b.Send(make([]byte, smallMessage))
		b.Write([]byte{1}, at(target.Remote(), 1, 1))
		err := result(t, b.Post())
		require.ErrorIs(t, err, cm.ErrLimit)
		require.ErrorIs(t, err, cm.ErrDisconnected)
		assert.Equal(t, []byte{1, 0}, target.Bytes())
	})
}

// The other Send is on its way to the transport when the batch comes, or comes between its chains.
func TestSimNothingGetsBetweenABatchsChains(t *testing.T) {
	for _, batchFirst := range []bool{true, false} {
		bubble(t, func(t *testing.T, n *testnet.Net) {
			p, nic := onDevice(t, n, defaults)
			active, passive := testnet.Connect(t, p, n.Listen(t, n.Provider(t, defaults)))
			whole, b := bytes.Repeat([]byte("b"), 3*p.Limits().MaxChain), active.NewBatch()
			got := make([]byte, len(whole)+1)
			var recvs []*irp.Request
			for i := range got {
				recvs = append(recvs, passive.Recv(got[i:i+1]))
			}
			for i := range whole {
				b.Send(whole[i : i+1])
			}
			first, second := func() { b.Post() }, func() { active.Send([]byte("s")) }
			if !batchFirst {
				first, second = second, first
			}
			// Each Hold catches one Post, so the second is let through only at the batch's second chain.
			held, secondChain := nic.Hold(sim.Post).Once(), (*sim.Fault)(nil)
			go first()
			synctest.Wait()
			if batchFirst {
				secondChain = nic.Hold(sim.Post).Once()
				held.Clear()
				synctest.Wait()
				held = secondChain
			}
			second()
			if !batchFirst {
				assert.Zero(t, passive.Stats().Done.Recvs.Transfers, "the batch has begun beside another Post")
			}
			held.Clear()
			succeed(t, recvs...)
			assert.Contains(t, string(got), string(whole))
		})
	}
}

func TestSimPeerLearnsOfABatchThatWasCutShort(t *testing.T) {
	for name, end := range map[string]func(*endpoint.Endpoint, *irp.Request){
		"Cancel":     func(_ *endpoint.Endpoint, req *irp.Request) { req.Cancel() },
		"Disconnect": func(ep *endpoint.Endpoint, _ *irp.Request) { ep.Disconnect() },
		"Free":       func(ep *endpoint.Endpoint, _ *irp.Request) { ep.Free() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				p, nic := onDevice(t, n, defaults)
				active, passive := testnet.Connect(t, p, n.Listen(t, n.Provider(t, defaults)))
				b := active.NewBatch()
				for range p.Limits().MaxChain + 1 {
					b.Write(nil, cm.Remote{})
				}
				firstChain, posted := nic.Hold(sim.Post).Once(), make(chan *irp.Request)
				go func() { posted <- b.Post() }()
				synctest.Wait()
				secondChain := nic.Hold(sim.Post).Once()
				firstChain.Clear()
				synctest.Wait()
				nic.Stall()
				secondChain.Clear()
				end(active, <-posted)
				assert.ErrorIs(t, result(t, passive.NotifyDisconnect()), cm.ErrDisconnected)
			})
		})
	}
}

func TestNetPeerLearnsOfAnEndThatAFaultCaused(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		c.Active.Write([]byte("too long"), cm.Remote{})
		require.Error(t, result(t, c.Active.Send(nil)))
		if err := result(t, c.Passive.NotifyDisconnect()); !c.Server.Limits().HidesCrashes {
			assert.ErrorContains(t, err, "gave the connection up")
		}
	})
}
