// Package sock is what the transports on TCP need of a socket beyond package net: holding a port,
// noticing a peer that has vanished, and errors that mean the same on every system.
package sock

import (
	"net/netip"
	"syscall"
)

// Control calls f with the descriptor, unless the socket is closed.
func Control(socket syscall.Conn, f func(Descriptor)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(Descriptor(fd)) })
	}
}

// AddrPort converts an IP socket's address.
func AddrPort(address syscall.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *syscall.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *syscall.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr), uint16(a.Port))
	}
	return netip.AddrPort{}
}
