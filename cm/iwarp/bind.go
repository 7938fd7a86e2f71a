package iwarp

import (
	"net"

	"github.com/wv/wv/cm/internal/sock"
	"github.com/wv/wv/cm/internal/soft"
)

// A socket outlives its connection while it lingers, but must not keep its port. So it is
// marked reusable at the end, and sock.TakePort gets past such sockets. A live one is not marked,
// and so has its port to itself.

func (c *conn) Bind(addr string) (net.Addr, error) {
	local, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, err
	}
	var r *sock.Reservation
	err = c.t.withDescriptor(func() (err error) {
		r, err = sock.Reserve(local)
		return err
	})
	if err != nil {
		return nil, sock.Explain(err)
	}
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if err := c.Expect(soft.Fresh); err != nil {
		r.Release()
		return nil, err
	}
	c.reserved, c.from = r, r.Addr
	return r.Addr, nil
}

// releasePort lets others have the port from Bind. It needs c.Mu.
func (c *conn) releasePort() {
	if c.reserved != nil {
		c.reserved.Release()
		c.reserved = nil
	}
	if c.from != nil && c.tcp != nil {
		sock.Control(c.tcp, func(fd sock.Descriptor) { sock.SetReusable(fd, true) })
	}
}
