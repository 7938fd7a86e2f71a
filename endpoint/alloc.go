package endpoint

import (
	"fmt"
	"math"
	"sync"

	"github.com/wv/wv/cm"
)

const (
	// minProbed is the least size for which the system is asked first. Smaller ones
	// mostly fit in the heap that Go already has.
	minProbed = 1 << 20
	// maxAlloc holds even where the system maps any size, because Go's own records of
	// an allocation take about a thousandth of it in real memory.
	maxAlloc = min(512<<30, math.MaxInt/2)
)

// allocating is held from a probe until its allocation, so that two Allocs cannot
// count on the same room. Like that room, it belongs to the whole process. No other
// lock is taken under it.
var allocating sync.Mutex

// Alloc registers n new zero bytes of Go memory, which stay valid after Close.
//
// The error matches [cm.ErrLimit] if n would pass Config.MaxRegistered, is above
// 512 GiB (1 GiB on 32-bit systems), or is at least 1 MiB and more than the system
// will map now. A system that overcommits can still run out when the bytes are used.
func (p *Provider) Alloc(n int, access cm.Access) (*Region, error) {
	if n < 0 {
		return nil, p.opError("register", nil, fmt.Errorf("the size %d is negative", n))
	}
	if err := p.memory.Check(int64(n)); err != nil {
		return nil, p.opError("register", nil, err)
	}
	b, err := allocate(n)
	if err != nil {
		return nil, p.opError("register", nil, err)
	}
	return p.Register(b, access)
}

// allocate is make with an error. Go ends the process when the system refuses it
// memory, so allocate first asks the system for as much itself.
func allocate(n int) ([]byte, error) {
	if n < minProbed {
		return make([]byte, n, (n+7)&^7)[:n:n], nil // which Go aligns as atomics need
	}
	if n > maxAlloc {
		return nil, fmt.Errorf("%w: %d bytes are more than one Alloc gives (%d)", cm.ErrLimit, n, maxAlloc)
	}
	allocating.Lock()
	defer allocating.Unlock()
	// Go adds its records and grows the heap in steps of 4 MiB. The collection that
	// follows may also start threads, which need stacks.
	if err := probeMemory(n + n/256 + 32<<20); err != nil {
		return nil, fmt.Errorf("%w: the system has no room for %d more bytes: %w", cm.ErrLimit, n, err)
	}
	return make([]byte, n), nil
}
