package mux

import (
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/hostport"
)

// A connection has its link's addresses. If it is bound, its link starts from that host, and its
// own port replaces the link's. So a client can choose its port, but not claim another host.

// binding holds the address from Bind, with an id that never connects.
type binding struct {
	id   cm.ID
	host string // empty for every host
}

// Event implements [cm.Sink].
func (*binding) Event(cm.Event) {}

func (c *conn) Bind(addr string) (net.Addr, error) {
	b := new(binding)
	var err error
	b.id, err = c.t.over.NewID(b)
	if err != nil {
		return nil, err
	}
	local, err := b.id.Bind(addr)
	if err == nil {
		err = c.adopt(b, local)
	}
	if err != nil {
		b.id.Destroy()
		return nil, err
	}
	return local, nil
}

func (c *conn) adopt(b *binding, local net.Addr) error {
	host, port, err := hostport.Split(local.String())
	if err != nil {
		return err
	}
	if hostport.Canonical(host) != hostport.Any {
		b.host = host
	}
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if err := c.Expect(soft.Fresh); err != nil {
		return err
	}
	c.bound, c.port = b, port
	return nil
}

func (c *conn) route() route {
	if c.bound == nil {
		return route{to: c.Target}
	}
	return route{from: c.bound.host, to: c.Target}
}

// Addrs implements [soft.Link].
func (c *conn) Addrs() (local, remote net.Addr) {
	l := c.link
	if l.listener == nil {
		return withPort(l.local, c.port), l.remote
	}
	return l.local, withPort(l.remote, c.port)
}

// withPort returns addr itself for port 0.
func withPort(addr net.Addr, port uint16) net.Addr {
	if port == 0 {
		return addr
	}
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return &net.TCPAddr{IP: tcp.IP, Port: int(port), Zone: tcp.Zone}
	}
	host, _, _ := hostport.Split(addr.String()) // every transport's addresses are host:port
	return &hostport.Addr{Net: addr.Network(), Host: host, Port: port}
}
