// Package regpool keeps a transport's registrations: it shares them, counts their
// users and bytes, and ends each exactly once.
//
// Nothing is cached. A registration is found only through an open Region whose own
// bytes cover the slice, and whoever opened that Region vouches that the memory is
// still mapped. So a registration of unmapped memory is never used again.
package regpool

import (
	"errors"
	"fmt"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// maxRegions bounds the regions that share a registration and so add no bytes.
const maxRegions = 1 << 20

// Pool is safe for concurrent use.
type Pool struct {
	transport cm.Transport
	limit     int64

	mu      sync.Mutex // never held during a call to the transport
	bytes   int64
	regions list.List[Region]
	index   index
}

// New returns a pool that registers at most limit bytes with t.
func New(t cm.Transport, limit int64) *Pool {
	return &Pool{transport: t, limit: limit}
}

// Ref is a counted reference to a registration that gives peers no access.
type Ref struct {
	Registration cm.Registration

	pool  *Pool
	size  int64
	users int // guarded by pool.mu
}

// Find returns a reference to the registration of an open Region that covers b,
// or nil.
func (p *Pool) Find(b []byte) *Ref {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.index.find(spanOf(b))
	if e == nil {
		return nil
	}
	e.ref.users++
	return e.ref
}

// Acquire is like Find, but registers b if no Region covers it.
func (p *Pool) Acquire(b []byte) (*Ref, error) {
	if ref := p.Find(b); ref != nil {
		return ref, nil
	}
	size := int64(len(b))
	if err := p.charge(size); err != nil {
		return nil, err
	}
	registration, err := p.transport.Register(b, cm.Local)
	if err != nil {
		p.refund(size)
		return nil, err
	}
	return &Ref{Registration: registration, pool: p, size: size, users: 1}, nil
}

// Release gives one reference back. The last one ends the registration.
func (r *Ref) Release() error {
	r.pool.mu.Lock()
	r.users--
	last := r.users == 0
	r.pool.mu.Unlock()
	if !last {
		return nil
	}
	defer r.pool.refund(r.size)
	return r.Registration.Close()
}

// Check returns the error that registering size more bytes would give now.
func (p *Pool) Check(size int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.check(size)
}

func (p *Pool) check(size int64) error {
	if size > p.limit-p.bytes {
		return fmt.Errorf("%w: %d bytes are registered, and %d more would pass Config.MaxRegistered (%d)",
			cm.ErrLimit, p.bytes, size, p.limit)
	}
	return nil
}

func (p *Pool) charge(size int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.check(size)
	if err == nil {
		p.bytes += size
	}
	return err
}

func (p *Pool) refund(size int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bytes -= size
}

// Usage returns the number of open regions and of registered bytes.
func (p *Pool) Usage() (regions int, bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.regions.Len(), p.bytes
}

// Close closes every region. The caller has released its other references, and
// opens no more.
func (p *Pool) Close() error {
	p.mu.Lock()
	regions := p.regions.Values()
	p.mu.Unlock()
	var errs []error
	for _, r := range regions {
		errs = append(errs, r.Close())
	}
	return errors.Join(errs...)
}
