package shm

import "sync"

// A connection borrows at most maxLoans chunks. Once half the pool is out it gets
// only fairLoans, so that it takes hundreds of stalled connections to empty it.
const (
	maxLoans  = 16
	fairLoans = 2
)

// pool lends out chunks of this side's half of the header, for segments too large
// for a ring. It is what lets a slab be one page. The zero value is full.
type pool struct {
	mu   sync.Mutex
	free []int // newest last, so that traffic stays on warm pages
	out  int
}

// loan is a chunk that a connection's records refer to.
type loan struct {
	offset int
	until  uint64 // the ring position after the last of them
}

// borrow returns a chunk's offset, if there is one for a connection that has held.
func (p *pool) borrow(held int) (offset int, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if held >= maxLoans || held >= fairLoans && p.out >= poolChunks/2 || p.out == poolChunks {
		return 0, false
	}
	offset = p.out * chunkSize
	if last := len(p.free) - 1; last >= 0 {
		offset, p.free = p.free[last], p.free[:last]
	}
	p.out++
	return offset, true
}

func (p *pool) giveBack(offset int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, offset)
	p.out--
}
