package iwarp

import (
	"context"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/wv/wv/cm/internal/sock"
)

// ListenConfig says where listeners get their sockets. With either field a server can restart
// with no gap in service: the new process listens, and then the old one calls Shutdown. A client
// that the old one has not yet shown to its application gets cm.ErrRefused, and can try again.
type ListenConfig struct {
	// Control is called with each new socket before it is bound, as in [net.ListenConfig].
	// See [ReusePort].
	Control func(network, address string, c syscall.RawConn) error
	// Inherited are TCP sockets that listen already, such as those from systemd or a parent
	// process. A Listen at the address of one uses a duplicate of it, and any other makes a new
	// socket. The files remain the caller's: while any process has one open, new clients wait
	// in its queue. They are not supported on Windows.
	Inherited []*os.File
}

// ReusePort is a [ListenConfig.Control] that sets SO_REUSEPORT, with which processes of one user
// can listen at the same address and share its clients. It needs Linux.
//
// When one of those sockets closes, Linux resets the TCP handshakes that are under way to it, unless
// net.ipv4.tcp_migrate_req is 1. Such a client connects again by itself, but with revision 1: see
// [Driver.Revision]. An inherited socket has no such moment.
func ReusePort(_, _ string, c syscall.RawConn) error { return reusePort(c) }

// bind makes a listening socket.
func (lc *ListenConfig) bind(addr string) (*net.TCPListener, error) {
	config := net.ListenConfig{KeepAlive: -1} // set up on each connection's clock
	config.SetMultipathTCP(false)
	config.Control = func(network, address string, raw syscall.RawConn) error {
		err := raw.Control(func(fd uintptr) { setAbortive(sock.Descriptor(fd)) })
		if err != nil || lc.Control == nil {
			return err
		}
		return lc.Control(network, address, raw)
	}
	ln, err := config.Listen(context.Background(), "tcp", addr)
	if err != nil {
		return nil, err
	}
	return ln.(*net.TCPListener), nil
}

// inherit returns a duplicate of the inherited socket at addr, or nil if there is none.
func (lc *ListenConfig) inherit(addr string) (*net.TCPListener, error) {
	if len(lc.Inherited) == 0 {
		return nil, nil
	}
	want, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, err
	}
	for i, file := range lc.Inherited {
		tcp, err := duplicate(file)
		if err != nil {
			return nil, fmt.Errorf("ListenConfig.Inherited[%d]: %w", i, err)
		}
		if sameAddress(tcp.Addr().(*net.TCPAddr), want) {
			return tcp, nil
		}
		_ = tcp.Close()
	}
	return nil, nil
}

func duplicate(file *os.File) (*net.TCPListener, error) {
	if file == nil {
		return nil, os.ErrInvalid
	}
	ln, err := net.FileListener(file)
	if err != nil {
		return nil, sock.Explain(err)
	}
	if tcp, ok := ln.(*net.TCPListener); ok && listens(tcp) {
		return tcp, nil
	}
	_ = ln.Close()
	return nil, fmt.Errorf("%s is not a listening TCP socket", file.Name())
}

// adopt prepares a client of an inherited socket, which may have come before any option was set on that.
//
// It also keeps the next accept from blocking, which would hold up Destroy. All who have a socket share
// its O_NONBLOCK, and package os/exec clears that when it passes on a file from package net.
func (l *listener) adopt(client *net.TCPConn) {
	sock.Control(client, setAbortive)
	sock.Control(l.tcp, func(fd sock.Descriptor) { _ = syscall.SetNonblock(fd, true) })
}

// sameAddress takes an empty host, 0.0.0.0 and :: for one, as net.Listen does.
func sameAddress(a, b *net.TCPAddr) bool {
	anyHost := func(ip net.IP) bool { return ip == nil || ip.IsUnspecified() }
	return a.Port == b.Port && (a.IP.Equal(b.IP) || anyHost(a.IP) && anyHost(b.IP))
}
