package soft

import (
	"crypto/rand"
	"encoding/binary"
	"math"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
)

// Domain is a protection domain: the memory that a transport's peers may reach.
// The zero value is ready for use.
type Domain struct {
	mu      sync.RWMutex
	regions map[uint32]*region

	seedWindows sync.Once
	lastWindow  atomic.Uint32
}

// region's addresses start at 0, so that peers learn nothing of the address space.
type region struct {
	domain *Domain
	key    uint32 // 0 if peers have no access
	size   uint64
	access cm.Access

	// mu is held, shared, while one segment is copied and never for longer. So closing a
	// region waits for no peer.
	mu     sync.RWMutex
	buf    []byte
	closed atomic.Bool
}

// Register implements [cm.Transport.Register].
func (d *Domain) Register(b []byte, access cm.Access) (cm.Registration, error) {
	r := &region{domain: d, buf: b, size: uint64(len(b)), access: access}
	if access == cm.Local {
		return r, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for r.key == 0 || d.regions[r.key] != nil {
		r.key = randomKey() | 1
	}
	if d.regions == nil {
		d.regions = make(map[uint32]*region)
	}
	d.regions[r.key] = r
	return r, nil
}

func randomKey() uint32 {
	var random [4]byte
	rand.Read(random[:])
	return binary.BigEndian.Uint32(random[:])
}

// Exposed reports whether the peer may reach any memory.
func (q *QP) Exposed() bool {
	q.Domain.mu.RLock()
	defer q.Domain.mu.RUnlock()
	return len(q.Domain.regions) > 0 || q.traffic != nil && len(q.windows) > 0
}

func (r *region) Remote() cm.Remote { return cm.Remote{Len: r.size, Key: r.key} }

func (r *region) Close() error {
	r.domain.mu.Lock()
	delete(r.domain.regions, r.key)
	r.domain.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed.Store(true)
	r.buf = nil // a queue pair may keep r
	return nil
}

// refusals are the faults for a failed check. They differ for reads and writes.
type refusals struct{ key, wraps, bounds Fault }

var (
	readRefusals  = refusals{ReadBadKey, ReadWraps, ReadOutOfBounds}
	writeRefusals = refusals{BadKey, Wraps, OutOfBounds}
)

// lockMemory returns the n bytes that a peer names, if it has the right to them. n is not 0. They
// stay registered until unlockMemory. Most transfers name the same region as the last, and those
// take no lock of the whole domain.
func (q *QP) lockMemory(key uint32, addr, n uint64, right cm.Access, refuse refusals) ([]byte, Fault) {
	if isWindow(key) {
		if w := q.windows[key]; w != nil {
			return refuse.check(w.buf, w.access&right, addr, n)
		}
		return nil, refuse.key
	}
	r := q.region
	if r == nil || r.key != key || r.closed.Load() { // a closed one's key may be in use again
		r = q.Domain.find(key)
		if r == nil {
			return nil, refuse.key
		}
		q.region = r
	}
	r.mu.RLock()
	b, fault := refuse.check(r.buf, r.access&right, addr, n)
	if r.closed.Load() {
		fault = refuse.key
	}
	if fault != OK {
		r.mu.RUnlock()
	}
	return b, fault
}

func (refuse refusals) check(memory []byte, right cm.Access, addr, n uint64) ([]byte, Fault) {
	switch {
	case right == 0:
		return nil, AccessDenied
	case addr > math.MaxUint64-n:
		return nil, refuse.wraps
	case addr+n > uint64(len(memory)):
		return nil, refuse.bounds
	}
	return memory[addr : addr+n], OK
}

func (q *QP) unlockMemory(key uint32) {
	if !isWindow(key) {
		q.region.mu.RUnlock()
	}
}

func (d *Domain) find(key uint32) *region {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.regions[key]
}

// write places a Write's payload. An empty range is not checked (RFC 5041 section 5.2).
func (q *QP) write(s *Segment) Fault {
	if len(s.Payload) == 0 {
		return OK
	}
	dst, fault := q.lockMemory(s.Key, s.Offset, uint64(len(s.Payload)), cm.RemoteWrite, writeRefusals)
	if fault != OK {
		return fault
	}
	defer q.unlockMemory(s.Key)
	return place(dst, s.Payload)
}

// read checks all that r asks for, and fills dst with the start of it.
func (q *QP) read(r *request, dst []byte) Fault {
	if r.size == 0 {
		return OK
	}
	src, fault := q.lockMemory(r.key, r.addr, uint64(r.size), cm.RemoteRead, readRefusals)
	if fault != OK {
		return fault
	}
	defer q.unlockMemory(r.key)
	if len(dst) > 0 {
		q.copy(dst, src)
	}
	return OK
}
