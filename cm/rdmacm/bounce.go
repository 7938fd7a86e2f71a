//go:build rdma && linux && cgo

package rdmacm

import (
	"errors"
	"slices"
	"sync"

	"github.com/wv/wv/cm"
)

const (
	maxBounce = 4096
	slabSize  = 64 << 10
)

var bounceSizes = [...]int{64, 512, maxBounce}

// bouncePool lends registered buffers to small transfers, since copying a few
// kilobytes is cheaper than a registration. It grows a slab at a time, and keeps
// them until the transport closes.
//
// Connections share it. Peers have no access to a slab and never learn its key, the
// device is given only a transfer's own length, and a buffer is cleared after use.
type bouncePool struct {
	register func([]byte, cm.Access) (*registration, error)

	mu    sync.Mutex
	slabs []*registration
	free  [len(bounceSizes)][]bounceBuffer
}

type bounceBuffer struct {
	pool  *bouncePool
	bytes []byte // its capacity is one of bounceSizes
	key   uint32
}

func classOf(n int) int {
	class, _ := slices.BinarySearch(bounceSizes[:], n)
	return class
}

// get returns a buffer of n bytes, from 1 to maxBounce.
func (p *bouncePool) get(n int) (bounceBuffer, error) {
	class := classOf(n)
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free[class]) == 0 {
		if err := p.grow(class); err != nil {
			return bounceBuffer{}, err
		}
	}
	last := len(p.free[class]) - 1
	b := p.free[class][last]
	p.free[class], b.bytes = p.free[class][:last], b.bytes[:n]
	return b, nil
}

// grow needs p.mu, and releases it for the registration.
func (p *bouncePool) grow(class int) error {
	p.mu.Unlock()
	slab := make([]byte, slabSize)
	r, err := p.register(slab, cm.Local)
	p.mu.Lock()
	if err != nil {
		return err
	}
	p.slabs = append(p.slabs, r)
	for bytes := range slices.Chunk(slab, bounceSizes[class]) {
		p.free[class] = append(p.free[class], bounceBuffer{p, bytes, r.key})
	}
	return nil
}

// put does nothing for the zero value.
func (b bounceBuffer) put() {
	if b.pool == nil {
		return
	}
	clear(b.bytes)
	class := classOf(cap(b.bytes))
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.pool.free[class] = append(b.pool.free[class], b)
}

func (p *bouncePool) close() error {
	var errs []error
	for _, r := range p.slabs {
		errs = append(errs, r.Close())
	}
	return errors.Join(errs...)
}
