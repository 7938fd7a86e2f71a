package ring

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/wv/wv/cm"
)

// This file is the layout of a link's segment: a header, then the client's slabs, then the server's.
const (
	// headerSize makes a slab start at a page of any usual size, which it must to give its pages back.
	headerSize = 64 << 10
	slabSize   = 128 << 10
	// laneSize is the most that one direction can have on its way.
	laneSize = 512 * slabSize
)

// Side says which half of the segment is this one's to write to.
type Side int

// The two sides.
const (
	Client Side = iota
	Server
)

// header has a lane for each side.
type header [2]lane

// lane is one direction. Its words are far enough apart that no processor fetches two at once.
type lane struct {
	written word // the low half of the position after the last frame
	_       [120]byte
	read    word // the same for the last that is taken in
	_       [120]byte
	asleep  atomic.Uint64 // the reader wants a wake-up; a wrong value harms only that side
	left    atomic.Uint64 // the writer has closed the socket to go on elsewhere, and has not crashed
	_       [112]byte
}

// slab holds whole frames.
type slab struct {
	length word // of its frames once no more will follow, and until then 0
	next   word // the index of the slab in which they go on
	_      [48]byte
	frames [slabSize - 64]byte
}

func headerOf(b []byte) *header { return (*header)(unsafe.Pointer(&b[:headerSize][0])) }
func slabOf(b []byte) *slab     { return (*slab)(unsafe.Pointer(&b[:slabSize][0])) }

// word is a 32-bit value beside its check, so that stray bytes are noticed instead of
// being taken for a wrong but possible value. Zeroed memory holds 0.
type word struct{ bits atomic.Uint64 }

func seal(v uint32) uint64 { return uint64(v*0x9e3779b1)<<32 | uint64(v) }

func (w *word) load() (v uint32, ok bool) {
	bits := w.bits.Load()
	return uint32(bits), seal(uint32(bits)) == bits
}

func (w *word) store(v uint32) { w.bits.Store(seal(v)) }

// position returns the one from known up to most that has the word as its low half.
func (w *word) position(known, most uint64) (uint64, error) {
	low, ok := w.load()
	raceAcquire()
	if position := known + uint64(low-uint32(known)); ok && position <= most {
		return position, nil
	}
	return known, corrupt("ring index")
}

// corrupt returns the error that ends a link whose memory makes no sense.
func corrupt(what string) error {
	return fmt.Errorf("%w: bad %s in shared memory", cm.ErrProtocol, what)
}
