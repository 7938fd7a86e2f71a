// Package mapper divides a shared segment into slabs, in the four steps of LLVM
// ORC's memory mappers: reserve, initialise, deinitialise and release.
//
// Each side of the segment has a [Reservation] of its own, and half of the slabs to write to. It picks
// one with Allocate and tells the other side, which calls Initialize. No step talks to the peer,
// so teardown is the same whether or not that is alive.
package mapper

// Memory is an attached segment.
type Memory interface {
	// Body returns the bytes to divide.
	Body() []byte
	// Discard gives the pages of a part of those back to the system.
	Discard([]byte)
	// Detach ends the attachment. Further calls do nothing.
	Detach() error
}

// Reservation is one side's record of the slabs in use. It is not safe for concurrent use.
type Reservation struct {
	memory    Memory
	own, peer []byte
	slabSize  int

	free   []int // newest last, so that traffic stays on warm pages
	cold   int   // the first of those have no pages
	unused int   // the first of those have been free since the last Trim
	extent int   // Allocate has never used an index from here on
}

// Reserve takes m over, and divides it into slabs of slabSize bytes. This side's are half 0 or 1 of them.
func Reserve(m Memory, slabSize, half int) *Reservation {
	body := m.Body()
	size := len(body) / 2
	halves := [2][]byte{body[:size], body[size:]}
	return &Reservation{memory: m, own: halves[half], peer: halves[1-half], slabSize: slabSize}
}

func (r *Reservation) slab(half []byte, index int) []byte {
	return half[index*r.slabSize:][:r.slabSize:r.slabSize]
}

// Allocate returns a free slab of this side's, whose bytes are as they were left, or nil if all are in use.
// The first has index 0.
func (r *Reservation) Allocate() (index int, slab []byte) {
	switch last := len(r.free) - 1; {
	case last >= 0:
		index, r.free = r.free[last], r.free[:last]
		r.cold, r.unused = min(r.cold, last), min(r.unused, last)
	case r.extent == len(r.own)/r.slabSize:
		return 0, nil
	default:
		index = r.extent
		r.extent++
	}
	return index, r.slab(r.own, index)
}

// Initialize returns the slab that the peer says it has allocated, or nil if there is none with that index.
func (r *Reservation) Initialize(index uint32) []byte {
	if uint64(index) >= uint64(len(r.peer)/r.slabSize) {
		return nil
	}
	return r.slab(r.peer, int(index))
}

// Deinitialize lets Allocate reuse a slab, so the caller must know that the peer is done with it.
func (r *Reservation) Deinitialize(index int) { r.free = append(r.free, index) }

// Trim gives back the pages of the slabs that have been free since its last call. It reports
// whether any free one still has pages.
func (r *Reservation) Trim() (more bool) {
	for _, index := range r.free[r.cold:max(r.cold, r.unused)] {
		r.memory.Discard(r.slab(r.own, index))
	}
	r.cold, r.unused = max(r.cold, r.unused), len(r.free)
	return r.cold < len(r.free)
}

// Release detaches the memory. It leaves the bytes as they are, for a peer that has yet to read them.
func (r *Reservation) Release() error { return r.memory.Detach() }
