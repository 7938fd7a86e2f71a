//go:build rdma && linux && cgo

package rdmacm

// Making and destroying its queue pair is the dearest part of a short connection. So on
// some RoCE devices, an id that has ended in order keeps its queue pair for the next one:
//
//	finish: halted and kept -> TIMEWAIT_EXIT: on offer -> taken, reset and used again
//
// That event says that no packet of the old connection can still arrive. A queue pair
// that nobody has taken after keepFor is destroyed, so an idle provider holds none.

import (
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wv/wv/internal/list"
)

const (
	keepFor   = time.Second
	maxSpares = 1024

	// Timeouts are exponents, of 4.096 µs. The kernel derives both the timewait and the
	// wait before a retransmission from the round trip that a client declares, by default
	// of up to 2 s. wv declares 34 ms, to which the kernel adds the device's own delay,
	// and keeps a long wait before retransmitting so that a connection outlasts a hiccup.
	roundTrip       = 13
	retransmitAfter = 18

	// These devices return a halted queue pair to its first state. Others only seem to:
	// irdma leaves it halted, and some versions of bnxt_re go on flushing its receives.
	rxeVendor      = 0xffffff
	mellanoxVendor = 0x0002c9
)

// hosts are a connection's two ends. A queue pair is reused only between the same two,
// since rxe remembers its route even through a reset.
type hosts struct{ local, remote netip.Addr }

type spares struct {
	limit   int // 0 if none are kept
	keepFor time.Duration

	mu      sync.Mutex
	kept    int
	offered map[hosts]*list.List[id]
}

func (s *spares) start(limit int) {
	s.limit, s.keepFor, s.offered = limit, keepFor, make(map[hosts]*list.List[id])
}

// spareLimit leaves most of the device's queue pairs and of the locked memory to
// live connections.
func spareLimit(a attributes, entries int, lockable uint64) int {
	// InfiniBand's timewait is the subnet manager's choice, and usually longer than keepFor.
	if !a.roce() || a.vendor != rxeVendor && a.vendor != mellanoxVendor {
		return 0
	}
	const entrySize = 128 // in the queue pair and its completion queue, roughly
	return min(maxSpares, a.maxQP/16, int(min(lockable/16, 64<<20))/(entries*entrySize))
}

func lockableMemory() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // fails only for a bad argument
	return limit.Cur
}

// keep decides whether the queue pair outlives its connection. It needs id.mu.
func (id *id) keep() bool {
	t := id.transport
	orderly := id.established && id.cause == nil && !id.halted && id.sends.busy == 0
	// In some kernels, rxe would resume a half-answered Read in memory that it has freed.
	risky := t.vendor == rxeVendor && t.domain.readable.Load()
	if !orderly || risky || id.bound || !t.spares.reserve() {
		return false
	}
	id.kept = time.AfterFunc(t.spares.keepFor, id.expire)
	return true
}

func (id *id) expire() {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.stopKeeping()
}

// stopKeeping lets the id go, with its queue pair if it still has that. It needs id.mu.
func (id *id) stopKeeping() {
	if id.kept != nil {
		id.kept.Stop()
		id.kept = nil
		id.transport.spares.remove(id)
		id.settleLater()
	}
}

// offerIfDue needs id.mu.
func (id *id) offerIfDue() {
	if id.kept != nil && id.pastTimewait && id.phase == ended {
		id.transport.spares.offer(id)
	}
}

func (id *id) hosts() hosts { return hosts{id.local.Addr(), id.remote.Addr()} }

// takeSpare reports whether the id now has a queue pair that is as good as new. It
// needs id.device.
func (id *id) takeSpare() bool {
	t := id.transport
	old := t.spares.next(id.hosts())
	if old == nil {
		return false
	}
	qp := old.giveQP()
	if !qp.exists() { // it has just expired
		return false
	}
	id.setQP(qp, old.queue)
	if qp.reset() != nil {
		id.destroyQP()
		return false
	}
	for more := true; more; { // the old connection's events must not reach the new one
		more = t.nextAsync() == nil
	}
	qp.setSerial(id.serial)
	return true
}

// giveQP needs no id.device, whose holders leave a kept queue pair alone once the id has ended.
func (id *id) giveQP() (qp verbsQP) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.kept != nil {
		qp, id.qp = id.qp, verbsQP{}
		id.stopKeeping()
	}
	return qp
}

func (s *spares) reserve() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kept == s.limit {
		return false
	}
	s.kept++
	return true
}

func (s *spares) offer(old *id) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old.offering.Linked() {
		return
	}
	l := s.offered[old.hosts()]
	if l == nil {
		l = new(list.List[id])
		s.offered[old.hosts()] = l
	}
	l.PushBack(&old.offering, old)
}

// next withdraws the oldest offer, and returns its id or nil.
func (s *spares) next(h hosts) *id {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.offered[h]
	if l == nil {
		return nil
	}
	old := l.Front()
	s.withdraw(old)
	return old
}

func (s *spares) remove(old *id) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kept--
	s.withdraw(old)
}

func (s *spares) withdraw(old *id) {
	if l := s.offered[old.hosts()]; l != nil && l.Remove(&old.offering) && l.Len() == 0 {
		delete(s.offered, old.hosts())
	}
}
