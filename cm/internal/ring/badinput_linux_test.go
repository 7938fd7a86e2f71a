package ring

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
)

// failures keeps the link busy until it ends, and returns what each side is told.
func (r *rig) failures(t *testing.T) [2]error {
	ctx, data := patient(t), noise(20_000)
	for exchange(ctx, r.ends, data) == nil {
		require.NoError(t, ctx.Err())
	}
	return [2]error{r.other[Client].NotifyDisconnect().Wait(ctx), r.other[Server].NotifyDisconnect().Wait(ctx)}
}

func TestBadWordEndsOnlyItsLink(t *testing.T) {
	const random = 0x6a09e667f3bcc908
	s := newServer(t)
	bystander := s.newRig(t)
	for name, spoil := range map[string]func(w *wire){
		"random written":         func(w *wire) { w.in.written.bits.Store(random) },
		"one bit of written":     func(w *wire) { w.in.written.bits.Store(seal(uint32(w.read)) ^ 32) },
		"written goes back":      func(w *wire) { w.in.written.store(uint32(w.read - 32)) },
		"written past the lane":  func(w *wire) { w.in.written.store(uint32(w.read + laneSize + 32)) },
		"written within a frame": func(w *wire) { w.in.written.store(uint32(w.read + 8)) },
		"random read":            func(w *wire) { w.out.read.bits.Store(random) },
		"read goes back":         func(w *wire) { w.out.read.store(uint32(w.peerRead - 32)) },
		"read past the frames":   func(w *wire) { w.out.read.store(uint32(w.written + 32)) },
		"random length":          func(w *wire) { w.reading.length.bits.Store(random) },
		"length past the slab":   func(w *wire) { w.reading.length.store(slabSize) },
		"length that is read":    func(w *wire) { w.reading.length.store(uint32(max(w.at-32, 1))) },
		"random next":            func(w *wire) { w.reading.next.bits.Store(random) },
		"next past the lane":     func(w *wire) { w.reading.next.store(laneSize / slabSize) },
		"next is an unused slab": func(w *wire) { w.reading.next.store(laneSize/slabSize - 1) },
		"frame header":           func(w *wire) { copy(w.reading.frames[w.at:], "no frame") },
	} {
		for _, victim := range []Side{Client, Server} {
			t.Run(fmt.Sprint(name, " ", victim), func(t *testing.T) {
				r := s.newRig(t)
				r.taps[victim].before.Store(&spoil)
				errs := r.failures(t)
				assert.ErrorIs(t, errs[victim], cm.ErrProtocol)
				assert.ErrorIs(t, errs[1-victim], cm.ErrDisconnected)
			})
		}
	}
	require.NoError(t, exchange(patient(t), bystander.ends, noise(1<<20)))
}

// scribble writes random bytes over a word of the header, a word of a slab, or frames.
func (r *rig) scribble(random *rand.Rand) {
	side := random.IntN(2)
	lane := &headerOf(r.view.Header())[side]
	slab := slabOf(r.view.Body()[side*laneSize+random.IntN(3)*slabSize:])
	targets := []unsafe.Pointer{
		unsafe.Pointer(&lane.written), unsafe.Pointer(&lane.read), unsafe.Pointer(&lane.asleep),
		unsafe.Pointer(&slab.length), unsafe.Pointer(&slab.next), unsafe.Pointer(&slab.frames[random.IntN(len(slab.frames)-8)]),
	}
	target := (*[8]byte)(targets[random.IntN(len(targets))])
	for i := random.IntN(len(target)); i < len(target); i++ {
		target[i] = byte(random.Uint32())
	}
}

func TestRandomBytesUnderTraffic(t *testing.T) {
	s, seeds := newServer(t), uint64(30)
	if *long {
		seeds = 3000
	}
	bystander := s.newRig(t)
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, random, ctx, data := s.newRig(t), rand.New(rand.NewPCG(seed, 0)), patient(t), noise(40_000)
			var traffic sync.WaitGroup
			defer traffic.Wait()
			traffic.Go(func() {
				// A payload has no check, so wrong data is no failure.
				for err := error(nil); err == nil || errors.Is(err, errWrongData); {
					err = exchange(ctx, r.ends, data)
				}
			})
			for r.client.Stats().Links.Open > 0 {
				require.NoError(t, ctx.Err())
				r.scribble(random)
				_ = exchange(ctx, r.other, data[:random.IntN(2000)])
			}
			err := errors.Join(r.other[Client].NotifyDisconnect().Wait(ctx), r.other[Server].NotifyDisconnect().Wait(ctx))
			assert.ErrorIs(t, err, cm.ErrProtocol)
			assert.NoError(t, ctx.Err())
		})
	}
	require.NoError(t, exchange(patient(t), bystander.ends, noise(1<<20)))
}

func TestPageThatCannotBeHadIsAnError(t *testing.T) {
	bytesAt := func(p unsafe.Pointer, n int) []byte { return unsafe.Slice((*byte)(p), n) }
	own := func(w *wire) []byte {
		return bytesAt(unsafe.Add(unsafe.Pointer(w.writing), -w.index*slabSize), laneSize)
	}
	for name, part := range map[string]func(w *wire) []byte{
		"the header":           func(w *wire) []byte { return bytesAt(unsafe.Pointer(w.out), headerSize) },
		"the slab in use":      func(w *wire) []byte { return own(w)[:slabSize] },
		"a further slab":       func(w *wire) []byte { return own(w)[slabSize:] },
		"the peer's slab":      func(w *wire) []byte { return w.reservation.Initialize(0) },
		"the peer's next slab": func(w *wire) []byte { return w.reservation.Initialize(1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newServer(t).newRig(t)
			var once sync.Once
			withhold := func(w *wire) { once.Do(func() { assert.NoError(t, unix.Mprotect(part(w), unix.PROT_NONE)) }) }
			r.taps[Client].before.Store(&withhold)
			errs := r.failures(t)
			assert.ErrorIs(t, errs[Client], cm.ErrBadMemory)
			assert.ErrorIs(t, errs[Server], cm.ErrDisconnected)
		})
	}
}
