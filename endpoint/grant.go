package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// MaxGrants is the most grants that an endpoint may have at once. A device may allow fewer.
const MaxGrants = 1 << 17

// Grant is a key with which one endpoint's peer reaches one range of a region. It ends at its
// Close, at the region's, at the endpoint's Free, or when the peer invalidates the key. A transfer
// that uses the key after that ends its connection with [cm.ErrAccess].
type Grant struct {
	ep     *Endpoint
	region *Region
	window cm.Window
	remote cm.Remote
	member list.Node[Grant] // guarded by region.mu
	closer closer
}

// Grant gives the peer of ep those rights to the bytes from offset low up to high, whatever the
// region's own access. So register the region as [cm.Local], and grant what each client needs. It
// may come before Connect or Accept, so that the key can go in their private data.
//
// The error matches [errors.ErrUnsupported] unless [cm.Limits.Grants] is set.
func (r *Region) Grant(ep *Endpoint, low, high int, access cm.Access) (*Grant, error) {
	g, err := r.grant(ep, low, high, access)
	return g, r.provider.opError("grant", nil, err)
}

func (r *Region) grant(ep *Endpoint, low, high int, access cm.Access) (*Grant, error) {
	p := r.provider
	switch {
	case !p.limits.Grants:
		return nil, fmt.Errorf("%w: this transport has no keys for one connection", errors.ErrUnsupported)
	case ep == nil || ep.provider != p:
		return nil, errors.New("the endpoint is not one of the region's provider")
	case low < 0 || low >= high || high > len(r.bytes):
		return nil, fmt.Errorf("the range is %d to %d, want at least one of the region's %d bytes", low, high, len(r.bytes))
	case access == cm.Local:
		return nil, errors.New("the access gives no right")
	}
	if err := p.checkAccess(r.bytes[low:high], access); err != nil {
		return nil, err
	}
	if open := r.gate.Enter(); !open {
		return nil, fmt.Errorf("the region is closed: %w", net.ErrClosed)
	}
	defer r.gate.Leave()
	d := ep.dataPlane()
	ep.mu.Lock()
	defer ep.mu.Unlock()
	switch {
	case ep.state == Disconnecting || ep.state.over():
		return nil, ep.refusal()
	case len(d.grants)+int(d.granting) >= MaxGrants:
		return nil, fmt.Errorf("%w: the endpoint has %d grants, which is endpoint.MaxGrants", cm.ErrLimit, MaxGrants)
	}
	d.granting++
	ep.enter() // releases ep.mu
	window, err := ep.id.Grant(r.inner.Local(), r.bytes[low:high:high], access)
	ep.leave()
	d.granting--
	if err != nil {
		return nil, err
	}
	g := &Grant{ep: ep, region: r, window: window, remote: window.Remote()}
	if d.grants == nil {
		d.grants = make(map[uint32]*Grant)
	}
	d.grants[g.remote.Key] = g
	p.ledger.Add("grant", g)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.grants.PushBack(&g.member, g)
	return g, nil
}

// Remote returns what the peer needs. Its Key is what the peer invalidates.
func (g *Grant) Remote() cm.Remote { return g.remote }

// Close ends the grant without waiting for the peer. When it returns, the peer can't touch the
// bytes through it. It may be called again, and after the grant has ended in another way.
func (g *Grant) Close() error { return g.closer.do(g.close) }

func (g *Grant) close() error {
	ep := g.ep
	if open := ep.gate.Enter(); !open {
		ep.free() // which has begun, and ends the grant
		return nil
	}
	err := g.window.Close()
	ep.leave()
	defer ep.mu.Unlock()
	g.forget()
	return ep.provider.opError("close grant", nil, err)
}

// forget follows the window's end. It needs ep.mu.
func (g *Grant) forget() {
	if d := g.ep.data.Load(); d.grants[g.remote.Key] == g {
		delete(d.grants, g.remote.Key)
	}
	g.ep.provider.ledger.Remove(g)
	g.region.mu.Lock()
	defer g.region.mu.Unlock()
	g.region.grants.Remove(&g.member)
}

// noteInvalidation forgets the grant that a message has ended, if it has. It takes ep.mu.
func (d *dataPlane) noteInvalidation(info cm.MessageInfo) {
	if !info.Invalidated {
		return
	}
	d.ep.mu.Lock()
	defer d.ep.mu.Unlock()
	if g := d.grants[info.Key]; g != nil {
		g.forget()
	}
}

// forgetGrants follows the id's Destroy. It needs ep.mu, and d may be nil.
func (d *dataPlane) forgetGrants() {
	if d == nil {
		return
	}
	for _, g := range d.grants {
		g.forget()
	}
}

// closeGrants returns when none of the region's is left, and no more can be made.
func (r *Region) closeGrants() (err error) {
	r.gate.Close()
	r.gate.Wait()
	r.mu.Lock()
	grants := r.grants.Values()
	r.mu.Unlock()
	for _, g := range grants {
		err = cmp.Or(err, g.Close())
	}
	return err
}
