package iwarp

import (
	"errors"
	"net/netip"
	"syscall"
)

// control calls f with the descriptor, unless the socket is closed.
func control(socket syscall.Conn, f func(descriptor)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(descriptor(fd)) })
	}
}

// setAbortive makes the socket's closing reset the peer. Accepted sockets inherit that
// from their listener.
func setAbortive(fd descriptor) {
	_ = syscall.SetsockoptLinger(fd, syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1})
}

func addrPort(address syscall.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *syscall.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *syscall.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr), uint16(a.Port))
	}
	return netip.AddrPort{}
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, errTooManyFiles) || errors.Is(err, syscall.ENFILE)
}

// withDescriptor calls open again for as long as a lingering connection has to make way
// for it, and can. The caller holds no connection's lock.
func (t *transport) withDescriptor(open func() error) error {
	for {
		err := open()
		if !outOfDescriptors(err) {
			return err
		}
		if made := t.MakeWay(); !made {
			return err
		}
	}
}
