package link_test

import (
	"bytes"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

const large = 2 << 20

// eachVerb runs test on devices with and without windows.
func eachVerb(t *testing.T, test func(r *rig, verb cm.OpKind)) {
	for _, m := range []model{{}, {seed: 1, noWindows: true}} {
		for _, verb := range verbs {
			t.Run(fmt.Sprint(verb, m), func(t *testing.T) { inRig(t, m, func(r *rig) { test(r, verb) }) })
		}
	}
}

// moved checks that on each side so many bytes have been direct, but for a few.
func (r *rig) moved(direct int) {
	r.Helper()
	for _, s := range []*side{r.client, r.server} {
		assert.InDelta(r, direct, s.links().DirectBytes, 16)
	}
}

func TestALargeTransferBetweenRegionsIsDirect(t *testing.T) {
	for _, size := range []int{link.MinDirect, large} {
		eachVerb(t, func(r *rig, verb cm.OpKind) {
			s := r.newScene(verb, size, size == large)
			s.post()
			s.finish()
			r.moved(size)
			assert.Less(r, r.client.links().CopiedBytes+r.server.links().CopiedBytes, int64(32))
		})
	}
}

func TestAllElseIsCopied(t *testing.T) {
	for name, c := range map[string]struct {
		model
		size    int
		prepare func(*scene)
	}{
		"a smaller one":          {model{}, link.MinDirect - 1, func(*scene) {}},
		"to an older release":    {model{oldServer: true}, threePieces, func(*scene) {}},
		"with other memory":      {model{}, threePieces, func(s *scene) { _ = s.own.Close() }},
		"if the client can't":    {model{}, threePieces, func(s *scene) { s.client.nic.device.Fail(sim.Register, cm.ErrLimit) }},
		"if the server can't":    {model{}, threePieces, func(s *scene) { s.server.nic.device.Fail(sim.Register, cm.ErrLimit) }},
		"with no window":         {model{}, threePieces, func(s *scene) { s.client.nic.device.Fail(sim.Grant, cm.ErrLimit) }},
		"with no other wire due": {model{}, threePieces, func(s *scene) { _ = s.listener.Close() }},
	} {
		for _, verb := range verbs {
			t.Run(name, func(t *testing.T) {
				inRig(t, c.model, func(r *rig) {
					s := r.newScene(verb, c.size, true)
					c.prepare(s)
					s.post()
					s.finish()
					r.moved(0)
					assert.InDelta(r, c.size, r.client.links().CopiedBytes, 16)
					assert.InDelta(r, c.size, r.server.links().CopiedBytes, 16)
					assert.Zero(r, r.client.links().WireChanges)
				})
			})
		}
	}
}

func TestLargeAndSmallPiecesTakeEffectInOrder(t *testing.T) {
	for seed := range uint64(3) {
		inRig(t, model{seed: seed}, func(r *rig) {
			active, passive := r.connect()
			source, back := r.client.region(someNoise(large), cm.Local).Bytes(), r.client.region(make([]byte, large), cm.Local).Bytes()
			target := r.server.region(make([]byte, large), cm.RemoteRead|cm.RemoteWrite|cm.RemoteAtomic)
			message, remote := r.server.region(make([]byte, large), cm.Local).Bytes(), target.Remote()
			recv := passive.Recv(message)
			batch := active.NewBatch()
			batch.Write([]byte("overwritten"), remote)
			batch.Write(source, remote)
			batch.Write([]byte("stays"), remote.Slice(100, 105))
			batch.Read(back, remote)
			batch.Send(source)
			r.await(batch.Post(), recv)
			want := someNoise(large)
			assert.True(r, bytes.Equal(want, message))
			copy(want[100:], "stays")
			assert.True(r, bytes.Equal(want, back))
			r.moved(3 * large)

			batch.Write(make([]byte, 8), remote)
			batch.Read(make([]byte, large), remote) // This is copied, and the atomic waits behind it.
			batch.FetchAdd(remote.Slice(0, 8), 0x0101010101010101, new(uint64))
			batch.Read(back, remote)
			r.await(batch.Post())
			assert.Equal(r, bytes.Repeat([]byte{1}, 8), back[:8])
			r.moved(4 * large)
		})
	}
}

func TestASmallMessageWaitsBehindLittleOfALargeTransfer(t *testing.T) {
	inRig(t, model{}, func(r *rig) {
		s := r.newScene(cm.OpRead, 4<<20, true)
		var pieces atomic.Int32
		stall := sync.OnceValue(r.fabric.Stall)
		r.server.nic.meddle = func(cm.ID, *cm.Op) {
			pieces.Add(1)
			stall()
		}
		s.post()
		synctest.Wait()
		assert.EqualValues(r, 2, pieces.Load())

		// The later pieces never reach the device, and the link goes on.
		hold := r.server.nic.device.Hold(sim.Register)
		stall().Clear()
		r.works(s.watchers[0], s.watchers[1])
		require.ErrorIs(r, s.posted.Err(), irp.ErrPending)
		hold.Clear()
		s.finish()
	})
}

func TestAMessageWaitsForItsReceiveOnlyIfItCouldNotBeHeld(t *testing.T) {
	for size, direct := range map[int]int{link.MinDirect: 0, large: large} {
		inRig(t, model{}, func(r *rig) {
			s := r.newScene(cm.OpSend, size, true)
			s.posted = s.active.Send(s.own.Bytes())
			time.Sleep(time.Second)
			assert.Equal(r, direct == 0, s.posted.Err() == nil)
			r.works(s.watchers[0], s.watchers[1])
			r.await(s.passive.Send(nil), s.active.Recv(nil))
			s.recv = s.passive.Recv(s.target.Bytes())
			s.finish()
			r.moved(direct)
		})
	}
}

func TestAPoolsBufferAndAGatheredSendAreDirect(t *testing.T) {
	inRig(t, model{}, func(r *rig) {
		pool := must(r.server.NewRecvPool(2, large+4))
		active := must(r.client.NewEndpoint())
		connect := active.Connect(linkAddr, cm.Params{})
		passive := must(r.listener.GetRequest(r.ctx))
		require.NoError(r, passive.RecvFrom(pool))
		r.await(passive.Accept(cm.Params{}), connect)
		body := r.client.region(someNoise(large), cm.Local).Bytes()
		batch := active.NewBatch()
		batch.Send([]byte("head"), body)
		r.await(batch.Post())
		m := must(pool.Next(r.ctx))
		assert.True(r, bytes.Equal(append([]byte("head"), body...), m.Bytes))
		assert.NoError(r, m.Release())
		assert.Greater(r, r.server.links().DirectBytes, int64(large-64<<10))
	})
}

func TestARefusedTransferEndsOnlyItsConnection(t *testing.T) {
	eachVerb(t, func(r *rig, verb cm.OpKind) {
		s := r.newScene(verb, threePieces, true)
		want, lacking := cm.ErrAccess, cm.RemoteRead
		if verb == cm.OpRead {
			lacking = cm.RemoteWrite
		}
		s.grant = must(s.target.Grant(s.passive, 0, threePieces, lacking))
		if verb == cm.OpSend {
			want = cm.ErrTooLong
			s.passive.Recv(s.target.Bytes()[1:])
		}
		s.post()
		assert.ErrorIs(r, s.active.NotifyDisconnect().Wait(r.ctx), want)
		assert.ErrorIs(r, s.passive.NotifyDisconnect().Wait(r.ctx), want)
		assert.True(r, verb == cm.OpSend || s.sink()[0] == 0)
		r.works(s.watchers[0], s.watchers[1])
		assert.Zero(r, r.client.links().WireChanges)
	})
}

// The server's device plays a peer that does not keep to the offer.
func TestAnOffersKeyOpensOnlyItsBytesAndOnlyWhileItIsPending(t *testing.T) {
	for name, misuse := range map[string]struct {
		afterwards bool
		shift      int64
	}{"after the completion": {true, 0}, "before the range": {false, -1}, "behind the range": {false, 1}} {
		t.Run(name, func(t *testing.T) {
			eachVerb(t, func(r *rig, verb cm.OpKind) {
				s := r.newScene(verb, link.MinDirect, true)
				// The transfer is in the middle of its region.
				const margin = 4096
				whole := bytes.Repeat([]byte{poison}, link.MinDirect+2*margin)
				part := whole[margin:][:link.MinDirect]
				copy(part, s.own.Bytes())
				r.client.region(whole, cm.Local)
				s.own = r.client.region(part, cm.Local)

				var stray cm.Op
				var via cm.ID
				r.server.nic.meddle = func(id cm.ID, op *cm.Op) {
					via, stray = id, cm.Op{Kind: op.Kind, Buf: make([]byte, len(op.Buf)), Remote: op.Remote, Done: ignored{}}
					stray.Remote.Addr += uint64(misuse.shift)
					if !misuse.afterwards {
						_ = id.Post(&stray)
					}
				}
				s.post()
				s.finish()
				if misuse.afterwards {
					require.NoError(r, via.Post(&stray))
				}
				r.works(s.watchers[0], s.watchers[1])
				time.Sleep(time.Second)
				assert.Equal(r, int64(1), r.client.links().WireChanges, "the device has refused nothing")
				assert.True(r, bytes.Equal(noise()[:len(part)], part))
				assert.Equal(r, 2*margin, bytes.Count(whole, []byte{poison}))
				assert.Equal(r, len(stray.Buf), bytes.Count(stray.Buf, []byte{0}), "the peer has read something")
			})
		})
	}
}

type ignored struct{}

func (ignored) Complete(int, error) {}

// A server's deadline is the Free of a client's connection, and the other clients read the same value.
func TestFreeingSomeReadersLeavesTheOthersDirect(t *testing.T) {
	inRig(t, model{seed: 1}, func(r *rig) {
		const readers = 6
		value := r.server.region(someNoise(large), cm.Local)
		var reads []*irp.Request
		var late []*endpoint.Endpoint
		slow := r.server.nic.device.Hold(sim.Deregister)
		for i := range readers {
			active, passive := r.connect()
			grant := must(value.Grant(passive, 0, large, cm.RemoteRead))
			read := active.Read(r.client.region(make([]byte, large), cm.Local).Bytes(), grant.Remote())
			if i%2 == 0 {
				reads = append(reads, read)
			} else {
				late = append(late, passive)
			}
		}
		time.AfterFunc(10*time.Millisecond, slow.Clear)
		time.Sleep(5 * time.Millisecond)
		for _, ep := range late {
			ep.Free()
		}
		r.await(reads...)
		assert.GreaterOrEqual(r, r.client.links().DirectBytes, int64(readers/2*large))
		assert.Zero(r, r.client.links().CopiedBytes+r.client.links().WireChanges)
	})
}

func TestFreeWaitsOnlyOnceForAPeerThatIsStopped(t *testing.T) {
	eachVerb(t, func(r *rig, verb cm.OpKind) {
		var scenes []*scene
		for range 3 {
			scenes = append(scenes, r.newScene(verb, link.MinDirect, true))
		}
		stopped := r.server.nic.device.Hold(sim.Post) // Its device still answers.
		for _, s := range scenes {
			s.post()
		}
		synctest.Wait()
		began := time.Now()
		for _, s := range scenes {
			s.active.Free()
		}
		assert.Less(r, time.Since(began), 300*time.Millisecond)
		synctest.Wait()
		stopped.Clear()
		time.Sleep(time.Second)
		r.works(scenes[0].watchers[0], scenes[0].watchers[1])
		assert.Zero(r, r.client.links().WireChanges)
	})
}

// The device moves all of a Write but its last byte, and so may be at work in memory that is too short for the whole.
func TestClosingMemoryThatIsOneByteTooShortRecallsTheWrite(t *testing.T) {
	for _, granted := range []bool{false, true} {
		inRig(t, model{}, func(r *rig) {
			s := r.newScene(cm.OpWrite, link.MinDirect, false)
			short := r.server.region(s.target.Bytes()[1:], cm.RemoteWrite)
			remote, end := short.Remote(), short.Close
			if granted {
				grant := must(s.target.Grant(s.passive, 1, link.MinDirect, cm.RemoteWrite))
				remote, end = grant.Remote(), grant.Close
			}
			remote.Len++
			r.server.nic.meddle = func(cm.ID, *cm.Op) { time.Sleep(10 * time.Millisecond) }
			s.active.Write(s.own.Bytes(), remote)
			time.Sleep(5 * time.Millisecond)
			require.True(r, r.server.nic.has(s.target.Bytes()))
			require.NoError(r, end())
			assert.False(r, r.server.nic.has(s.target.Bytes()), "the device still has the memory")
		})
	}
}

// Its receives stay posted until the device has let go. A message in one would vouch for Writes that were discarded.
func TestAClosedConnectionReceivesNothingWhileItWaitsForTheDevice(t *testing.T) {
	inRig(t, model{}, func(r *rig) {
		s := r.newScene(cm.OpWrite, link.MinDirect, false)
		r.await(s.active.Send([]byte{1})) // Nobody receives this, so the link keeps the connection after its end.
		recv := s.active.Recv(make([]byte, 1))
		slow := r.client.nic.device.Hold(sim.Register)
		s.post()
		<-slow.Hit()
		stall := r.fabric.Stall()
		s.passive.Send([]byte{1})
		time.AfterFunc(time.Millisecond, stall.Clear)
		time.AfterFunc(10*time.Millisecond, slow.Clear)
		s.active.Free()
		assert.Error(r, recv.Wait(r.ctx))
	})
}
