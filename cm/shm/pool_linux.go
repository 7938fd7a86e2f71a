package shm

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A connection borrows at most maxLoans chunks, and only fairLoans once half the pool is out.
	maxLoans  = 16
	fairLoans = 2
	// A chunk's pages go back to the system when it has been free for a whole trimInterval.
	trimInterval = time.Second
)

// pool lends out chunks of this side's half of the header, for runs that do not go in a ring.
// It is what lets a slab be one page. The zero value is full.
type pool struct {
	mu      sync.Mutex
	free    []int // newest last, so that traffic stays on warm pages
	cold    int   // the first of those have no pages
	unused  int   // the first of those have been free since the last trim
	out     int
	trimmer *time.Timer // nil while no chunk has pages
}

// loan is a chunk that a connection's records refer to.
type loan struct {
	offset int
	until  uint64 // the ring position after the last of them
}

// borrow returns a chunk's offset, if there is one to spare. held is how many the connection has.
func (l *link) borrow(held int) (offset int, ok bool) {
	p := &l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if held >= maxLoans || held >= fairLoans && p.out >= poolChunks/2 || p.out == poolChunks {
		return 0, false
	}
	offset = p.out * chunkSize
	if last := len(p.free) - 1; last >= 0 {
		offset, p.free = p.free[last], p.free[:last]
		p.cold, p.unused = min(p.cold, last), min(p.unused, last)
	}
	p.out++
	if p.trimmer == nil {
		p.trimmer = time.AfterFunc(trimInterval, l.trim)
	}
	return offset, true
}

func (p *pool) giveBack(offset int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, offset)
	p.out--
}

// trim holds l.mu, and so the segment stays mapped.
func (l *link) trim() {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := &l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.isShut() {
		return
	}
	idle := p.free[p.cold:max(p.cold, p.unused)]
	slices.Sort(idle)
	for from, to := 0, 1; from < len(idle); to++ {
		if to == len(idle) || idle[to] != idle[to-1]+chunkSize {
			// If this fails, the pages only stay.
			_ = unix.Madvise(l.header.pools[l.side][idle[from]:idle[to-1]+chunkSize], unix.MADV_REMOVE)
			from = to
		}
	}
	p.cold, p.unused = p.cold+len(idle), len(p.free)
	if p.out == 0 && p.cold == len(p.free) {
		p.trimmer = nil
	} else {
		p.trimmer.Reset(trimInterval)
	}
}
