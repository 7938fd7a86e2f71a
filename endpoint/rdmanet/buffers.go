package rdmanet

import (
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// buffer holds one frame. A small one is plain memory, which a device copies through buffers of
// its own. A large one is registered.
type buffer struct {
	bytes  []byte
	region *endpoint.Region
}

// pinned counts the large buffers that are locked in memory. Like the limit on those, it belongs
// to the whole process. They take at most half of that, so that busy connections cannot keep out
// new ones.
var pinned atomic.Int64

// buffers are one connection's.
type buffers struct {
	provider *endpoint.Provider
	spare    []buffer // large ones
	refused  bool     // no more are tried for now
}

// get returns a small buffer if no large one is to be had.
func (b *buffers) get(large bool) buffer {
	if large && len(b.spare) == 0 && !b.refused {
		b.grow()
	}
	if !large || len(b.spare) == 0 {
		return buffer{bytes: make([]byte, smallFrame)}
	}
	last := b.spare[len(b.spare)-1] // the likeliest to be in the cache
	b.spare = b.spare[:len(b.spare)-1]
	return last
}

func (b *buffers) grow() {
	var region *endpoint.Region
	if total := pinned.Add(b.cost()); b.cost() == 0 || total <= lockLimit()/2 {
		region, _ = b.provider.Alloc(largeFrame, cm.Local) // small buffers will do
	}
	if b.refused = region == nil; b.refused {
		pinned.Add(-b.cost())
	} else {
		b.spare = append(b.spare, buffer{region.Bytes(), region})
	}
}

// cost is what a large buffer adds to pinned.
func (b *buffers) cost() int64 {
	if limits := b.provider.Limits(); limits.MaxUnregistered < limits.MaxMessage {
		return largeFrame
	}
	return 0
}

func (b *buffers) put(buf buffer) {
	if buf.region != nil {
		b.spare = append(b.spare, buffer{buf.region.Bytes(), buf.region})
	}
}

// trim releases the spare ones.
func (b *buffers) trim() {
	for _, buf := range b.spare {
		_ = buf.region.Close() // fails only if the device has gone
		pinned.Add(-b.cost())
	}
	b.spare = nil
}
