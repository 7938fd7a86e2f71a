package link

import (
	"net"

	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/hostport"
)

// A connection has its link's addresses. If it is bound, its link starts from that host, and its
// own port replaces the link's. So a client can choose its port, but not claim another host.

// binding holds the address from Bind.
type binding struct {
	host    string // empty for every host
	release func()
}

// Bind implements [cm.ID].
func (c *conn) Bind(addr string) (net.Addr, error) {
	local, release, err := c.t.Carrier.Bind(addr)
	if err != nil {
		return nil, err
	}
	host, port, _ := hostport.Split(local.String()) // every transport's addresses are host:port
	if hostport.Canonical(host) == hostport.Any {
		host = ""
	}
	c.Mu.Lock()
	err = c.Expect(soft.Fresh)
	if err == nil {
		c.bound, c.port = &binding{host, release}, port
	}
	c.Mu.Unlock()
	if err != nil {
		release()
		return nil, err
	}
	return local, nil
}

func (c *conn) target() Target {
	if c.bound == nil {
		return Target{Addr: c.Target}
	}
	return Target{From: c.bound.host, Addr: c.Target}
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
	switch a := addr.(type) {
	case *net.TCPAddr:
		return &net.TCPAddr{IP: a.IP, Port: int(port), Zone: a.Zone}
	case *hostport.Addr:
		return &hostport.Addr{Net: a.Net, Host: a.Host, Port: port}
	}
	host, _, _ := hostport.Split(addr.String())
	return &hostport.Addr{Net: addr.Network(), Host: host, Port: port}
}
