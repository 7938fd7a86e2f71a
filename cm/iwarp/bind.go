package iwarp

import (
	"errors"
	"net"
	"os"
	"syscall"

	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/hostport"
)

// A socket outlives its connection while it lingers, but must not keep its port. So it is
// marked reusable at the end, and takePort gets past such sockets. A live one is not marked,
// and so has its port to itself.

// takePort calls bind, and again with reuse set if the port is in use.
func takePort(bind func(reuse bool) error) error {
	err := bind(false)
	if errors.Is(err, errInUse) {
		err = bind(true)
	}
	return err
}

// reservation holds a port with a socket that neither listens nor connects.
type reservation struct {
	fd   descriptor
	addr *net.TCPAddr
}

func (c *conn) Bind(addr string) (net.Addr, error) {
	local, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, err
	}
	var r *reservation
	err = c.t.withDescriptor(func() (err error) {
		r, err = reserve(local)
		return err
	})
	if err != nil {
		return nil, explain(err)
	}
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if err := c.Expect(soft.Fresh); err != nil {
		return nil, errors.Join(err, closeSocket(r.fd))
	}
	c.reserved, c.from = r, r.addr
	return r.addr, nil
}

func reserve(local *net.TCPAddr) (*reservation, error) {
	family, address := syscall.AF_INET, syscall.Sockaddr(nil)
	if ip := local.IP.To4(); ip != nil || local.IP == nil {
		v4 := &syscall.SockaddrInet4{Port: local.Port}
		copy(v4.Addr[:], ip)
		address = v4
	} else {
		zone, err := hostport.ZoneIndex(local.Zone)
		if err != nil {
			return nil, err
		}
		family, address = syscall.AF_INET6, &syscall.SockaddrInet6{Port: local.Port, Addr: [16]byte(local.IP), ZoneId: uint32(zone)}
	}
	fd, err := newSocket(family)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	err = takePort(func(reuse bool) error {
		setReusable(fd, reuse)
		defer setReusable(fd, false)
		return syscall.Bind(fd, address)
	})
	if err == nil {
		address, err = syscall.Getsockname(fd)
	}
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("bind", err), closeSocket(fd))
	}
	bound := &net.TCPAddr{IP: local.IP, Port: int(addrPort(address).Port()), Zone: local.Zone}
	if bound.IP == nil {
		bound.IP = net.IPv4zero
	}
	return &reservation{fd, bound}, nil
}

// releasePort lets others have the port from Bind. It needs c.Mu.
func (c *conn) releasePort() {
	if c.reserved != nil {
		setReusable(c.reserved.fd, true) // a child process that is being started may keep it for a moment
		_ = closeSocket(c.reserved.fd)
		c.reserved = nil
	}
	if c.from != nil && c.tcp != nil {
		control(c.tcp, func(fd descriptor) { setReusable(fd, true) })
	}
}
