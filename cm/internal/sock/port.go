package sock

import (
	"errors"
	"net"
	"os"
	"syscall"

	"github.com/wv/wv/internal/hostport"
)

// TakePort calls bind, and again with reuse set if the port is in use.
func TakePort(bind func(reuse bool) error) error {
	err := bind(false)
	if errors.Is(err, ErrInUse) {
		err = bind(true)
	}
	return err
}

// Reservation holds a port with a socket that neither listens nor connects.
type Reservation struct {
	fd   Descriptor
	Addr *net.TCPAddr
}

// Reserve holds the port of local, or a free one for port 0.
func Reserve(local *net.TCPAddr) (*Reservation, error) {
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
	err = TakePort(func(reuse bool) error {
		SetReusable(fd, reuse)
		defer SetReusable(fd, false)
		return syscall.Bind(fd, address)
	})
	if err == nil {
		address, err = syscall.Getsockname(fd)
	}
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("bind", err), closeSocket(fd))
	}
	bound := &net.TCPAddr{IP: local.IP, Port: int(AddrPort(address).Port()), Zone: local.Zone}
	if bound.IP == nil {
		bound.IP = net.IPv4zero
	}
	return &Reservation{fd, bound}, nil
}

// Release frees the port.
func (r *Reservation) Release() {
	SetReusable(r.fd, true) // a child process that is being started may keep it for a moment
	_ = closeSocket(r.fd)
}
