package soft

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"math"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/ddp"
	"github.com/wv/wv/internal/guard"
)

// Domain is a protection domain: the memory that a transport's peers may reach.
// The zero value is ready for use.
type Domain struct {
	// mu is held, shared, while one segment is copied and never for longer. So
	// closing a region waits for no peer.
	mu      sync.RWMutex
	regions map[uint32]*region
}

// region's addresses start at 0, so that peers learn nothing of the address space.
type region struct {
	domain *Domain
	key    uint32 // 0 if peers have no access
	buf    []byte
	access cm.Access
}

// Register implements [cm.Transport.Register].
func (d *Domain) Register(b []byte, access cm.Access) (cm.Registration, error) {
	r := &region{domain: d, buf: b, access: access}
	if access == cm.Local {
		return r, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for r.key == 0 || d.regions[r.key] != nil {
		var random [4]byte
		rand.Read(random[:])
		r.key = binary.BigEndian.Uint32(random[:])
	}
	if d.regions == nil {
		d.regions = make(map[uint32]*region)
	}
	d.regions[r.key] = r
	return r, nil
}

// Exposed reports whether peers may reach any memory.
func (d *Domain) Exposed() bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return len(d.regions) > 0
}

func (r *region) Remote() cm.Remote { return cm.Remote{Len: uint64(len(r.buf)), Key: r.key} }

func (r *region) Close() error {
	r.domain.mu.Lock()
	defer r.domain.mu.Unlock()
	delete(r.domain.regions, r.key)
	return nil
}

// refusals are the faults for a failed check. They differ for reads and writes.
type refusals struct{ key, wraps, bounds ddp.Fault }

var (
	readRefusals  = refusals{ddp.ReadBadKey, ddp.ReadWraps, ddp.ReadOutOfBounds}
	writeRefusals = refusals{ddp.BadKey, ddp.Wraps, ddp.OutOfBounds}
)

// find returns the n bytes that a peer names, if it has the right to them. An
// empty range is not checked (RFC 5041 section 5.2).
func (d *Domain) find(key uint32, addr, n uint64, right cm.Access, refuse refusals) ([]byte, ddp.Fault) {
	if n == 0 {
		return nil, ddp.OK
	}
	switch r := d.regions[key]; {
	case r == nil:
		return nil, refuse.key
	case r.access&right == 0:
		return nil, ddp.AccessDenied
	case addr > math.MaxUint64-n:
		return nil, refuse.wraps
	case addr+n > uint64(len(r.buf)):
		return nil, refuse.bounds
	default:
		return r.buf[addr : addr+n], ddp.OK
	}
}

// write copies src to a peer's target.
func (d *Domain) write(key uint32, addr uint64, src []byte) ddp.Fault {
	d.mu.RLock()
	defer d.mu.RUnlock()
	dst, fault := d.find(key, addr, uint64(len(src)), cm.RemoteWrite, writeRefusals)
	return cmp.Or(fault, place(dst, src))
}

// read checks all that r asks for, and copies as much as fits into dst, with
// move unless that is nil.
func (d *Domain) read(r *ddp.ReadRequest, dst []byte, move func(dst, src []byte) int) (int, ddp.Fault) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	src, fault := d.find(r.SourceKey, r.SourceAddr, uint64(r.Size), cm.RemoteRead, readRefusals)
	if move == nil {
		move = func(dst, src []byte) int { return copy(dst, src) }
	}
	var n int
	if err := guard.Do(func() { n = move(dst, src) }); err != nil {
		return 0, ddp.BadMemory
	}
	return n, fault
}
