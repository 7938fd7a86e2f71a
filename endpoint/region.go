package endpoint

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"unsafe"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint/internal/regpool"
	"github.com/wv/wv/internal/gate"
	"github.com/wv/wv/internal/list"
)

// Region is registered memory. A transfer from or to any slice of it needs no
// registration of its own, and peers may reach it as its access allows. On a link over a
// device, large transfers between regions are not copied.
type Region struct {
	provider *Provider
	bytes    []byte
	remote   cm.Remote
	inner    *regpool.Region

	gate   gate.Gate // of Grant
	closer closer
	mu     sync.Mutex // comes after Endpoint.mu
	grants list.List[Grant]
}

// Register registers b until the Region or the provider is closed. Memory that is
// not Go's must stay mapped until then, and until its transfers are complete.
func (p *Provider) Register(b []byte, access cm.Access) (*Region, error) {
	r, err := p.register(b, access)
	return r, p.opError("register", nil, err)
}

func (p *Provider) register(b []byte, access cm.Access) (*Region, error) {
	if !p.enter(closing) {
		return nil, net.ErrClosed
	}
	defer p.leave()
	if len(b) == 0 {
		return nil, errors.New("the memory is empty")
	}
	if err := p.checkAccess(b, access); err != nil {
		return nil, err
	}
	inner, err := p.memory.Open(b, access)
	if err != nil {
		return nil, err
	}
	r := &Region{provider: p, bytes: b, remote: inner.Remote(), inner: inner}
	p.ledger.Add("region", r)
	return r, nil
}

func (p *Provider) checkAccess(b []byte, access cm.Access) error {
	switch atomic := access&cm.RemoteAtomic != 0; {
	case access&^(cm.RemoteRead|cm.RemoteWrite|cm.RemoteAtomic) != 0:
		return fmt.Errorf("unknown access %#x", uint8(access))
	case atomic && !p.limits.Atomics:
		return errNoAtomics
	case atomic && uintptr(unsafe.Pointer(&b[0]))%8 != 0:
		return errors.New("memory for atomics must start at a multiple of 8 bytes")
	}
	return nil
}

// Bytes returns the registered memory.
func (r *Region) Bytes() []byte { return r.bytes }

// Remote returns what a peer needs for Read and Write. For [cm.Local] memory it is
// the zero value.
func (r *Region) Remote() cm.Remote { return r.remote }

// Close ends the registration and its grants without waiting for a peer. When it returns, no peer
// can touch the bytes. This side's own transfers in them carry on. Close may be
// called again, and after the provider's.
func (r *Region) Close() error {
	defer r.provider.ledger.Remove(r)
	return r.provider.opError("deregister", nil, r.closer.do(func() error { return errors.Join(r.closeGrants(), r.inner.Close()) }))
}
