package load

import (
	"cmp"
	"sync"
	"time"

	"github.com/wv/wv/endpoint"
)

// failures counts errors and keeps the first.
type failures struct {
	mu    sync.Mutex
	count int64
	first error
}

func (f *failures) add(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.count++
	f.first = cmp.Or(f.first, err)
}

// calls sums the time that one goroutine spends inside Connect or Accept.
type calls struct {
	count   int64
	blocked time.Duration
}

func (c *calls) add(d time.Duration) {
	c.count++
	c.blocked += d
}

func mean(total time.Duration, count int64) time.Duration {
	return total / time.Duration(max(count, 1))
}

// alive counts the objects that p still holds. It must be called before Close,
// which would free them.
func alive(p *endpoint.Provider) int {
	s := p.Stats()
	return s.Endpoints + s.Listeners + s.IDs + s.Requests + s.Regions
}
