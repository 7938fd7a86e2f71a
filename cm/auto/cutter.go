package auto

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
)

// Cutter is for a test that wants to see its service ride out the failure of a path. Give it to the
// [Driver] of either side. Its zero value is ready for use, and it is safe for concurrent use.
type Cutter struct {
	mu    sync.Mutex
	links map[*link.Switch]struct{}
}

var errCut = fmt.Errorf("%w: a test has cut the wire", cm.ErrDisconnected)

// Cut closes the wire of each link without warning, with whatever is on its way there, and returns how many
// links there are. They then go on as after a real failure.
func (c *Cutter) Cut() int {
	links := c.all()
	for _, l := range links {
		l.Drop(errCut)
	}
	return len(links)
}

// Mended reports whether every link has a wire again, or has ended.
func (c *Cutter) Mended() bool {
	return !slices.ContainsFunc(c.all(), func(l *link.Switch) bool {
		silent, cause := l.Trouble()
		return cause != nil && !silent
	})
}

func (c *Cutter) all() []*link.Switch {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.links))
}

// add does nothing if c is nil.
func (c *Cutter) add(l *link.Switch) (remove func()) {
	if c == nil {
		return func() {}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.links == nil {
		c.links = make(map[*link.Switch]struct{})
	}
	c.links[l] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.links, l)
	}
}
