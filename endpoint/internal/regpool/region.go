package regpool

import (
	"errors"
	"fmt"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// Region is memory that a user has registered.
//
// Peers' access is a registration of its own, never shared. So it covers exactly
// these bytes, and can end at once while transfers still use the local one.
type Region struct {
	local  *Ref
	remote cm.Registration // nil for cm.Local
	member list.Node[Region]
	entry  entry

	closing sync.Mutex // held while closing; taken before Pool.mu
	closed  bool
}

// Open registers b, which is not empty.
func (p *Pool) Open(b []byte, access cm.Access) (*Region, error) {
	if regions, _ := p.Usage(); regions >= maxRegions {
		return nil, fmt.Errorf("%w: %d regions are open", cm.ErrLimit, regions)
	}
	local, err := p.Acquire(b)
	if err != nil {
		return nil, err
	}
	r := &Region{local: local}
	if access != cm.Local {
		if r.remote, err = p.transport.Register(b, access); err != nil {
			return nil, errors.Join(err, local.Release())
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.regions.PushBack(&r.member, r)
	p.index.add(&r.entry, spanOf(b), local)
	return r, nil
}

// Local returns the registration for this side's own use, which is valid until Close.
func (r *Region) Local() cm.Registration { return r.local.Registration }

// Remote returns what peers need to reach the region, or the zero value if they
// have no access.
func (r *Region) Remote() cm.Remote {
	if r.remote == nil {
		return cm.Remote{}
	}
	return r.remote.Remote()
}

// Close ends peers' access and releases the local registration. Every call returns
// only when that is done.
func (r *Region) Close() (err error) {
	r.closing.Lock()
	defer r.closing.Unlock()
	if r.closed {
		return nil
	}
	r.closed = true

	p := r.local.pool
	p.mu.Lock()
	p.index.remove(&r.entry)
	p.mu.Unlock()

	if r.remote != nil {
		err = r.remote.Close()
	}
	err = errors.Join(err, r.local.Release())

	// Only now, so that Pool.Close waits for a Close that is under way.
	p.mu.Lock()
	p.regions.Remove(&r.member)
	p.mu.Unlock()
	return err
}
