package sim

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/wv/wv/internal/hostport"
)

// ports is the fabric's table of bound addresses.
type ports struct {
	bound map[uint16][]*binding
	last  uint
}

// binding is an address held by a listener, or else by an id.
type binding struct {
	addr     hostport.Addr
	listener *listener
}

func parse(addr string) (hostport.Addr, error) {
	host, port, err := hostport.Split(addr)
	return hostport.Addr{Net: network, Host: hostport.Canonical(host), Port: port}, err
}

// ephemeral returns the next port in turn. An id that connects unbound is only
// labelled with it, so that the number of connections has no limit.
func (p *ports) ephemeral() uint16 {
	p.last++
	return hostport.Ephemeral(p.last)
}

// find returns the binding that overlaps a, or nil.
func (p *ports) find(a hostport.Addr) *binding {
	for _, b := range p.bound[a.Port] {
		if b.addr.Host == a.Host || b.addr.Host == hostport.Any || a.Host == hostport.Any {
			return b
		}
	}
	return nil
}

func (p *ports) bind(addr string, l *listener) (*binding, error) {
	a, err := parse(addr)
	if err != nil {
		return nil, err
	}
	if a.Port == 0 {
		for range hostport.Ephemerals {
			a.Port = p.ephemeral()
			if p.find(a) == nil {
				break
			}
		}
	}
	if p.find(a) != nil {
		return nil, fmt.Errorf("port %d: %w", a.Port, syscall.EADDRINUSE)
	}
	if p.bound == nil {
		p.bound = make(map[uint16][]*binding)
	}
	b := &binding{addr: a, listener: l}
	p.bound[a.Port] = append(p.bound[a.Port], b)
	return b, nil
}

// release may be called again.
func (p *ports) release(b *binding) {
	port := b.addr.Port
	p.bound[port] = slices.DeleteFunc(p.bound[port], func(other *binding) bool { return other == b })
	if len(p.bound[port]) == 0 {
		delete(p.bound, port)
	}
}
