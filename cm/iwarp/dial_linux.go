package iwarp

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/wv/wv/cm/internal/sock"
	"golang.org/x/sys/unix"
)

// openStream dials a plain IP address directly, and leaves all else to package net.
// Its Dialer sleeps after every connect and asks the kernel three more questions, which
// is a tenth of a connection's cost on loopback.
func (c *conn) openStream() (stream, error) {
	to, err := netip.ParseAddrPort(c.Target)
	ip := to.Addr().Unmap()
	if err != nil || c.from != nil || c.t.PortMapper || ip.IsUnspecified() || to.Addr().Zone() != "" {
		return c.dialWithNet()
	}
	return dialDirect(netip.AddrPortFrom(ip, to.Port()))
}

// direct is a socket in Go's netpoller that may still be connecting. Its first Write
// waits for that, and reports a failure. The methods that use fd are called with conn.Mu
// held, or by the reader, which closes it when nobody else will call them.
type direct struct {
	*os.File
	fd            int
	local, remote *net.TCPAddr
}

func dialDirect(to netip.AddrPort) (stream, error) {
	family, address := unix.AF_INET6, unix.Sockaddr(nil)
	if to.Addr().Is4() {
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	} else {
		address = &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	delayACKs(fd)
	from, err := connect(fd, address)
	if err == nil && from == to { // nobody listens, and the kernel picked that very port
		err = unix.ECONNREFUSED
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("connect", err)
	}
	return &direct{os.NewFile(uintptr(fd), "tcp"), fd, net.TCPAddrFromAddrPort(from), net.TCPAddrFromAddrPort(to)}, nil
}

// connect starts to connect, and returns the local address that the kernel picked.
func connect(fd int, to unix.Sockaddr) (from netip.AddrPort, err error) {
	if err := unix.Connect(fd, to); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return from, err
	}
	local, err := syscall.Getsockname(fd)
	return sock.AddrPort(local), err
}

func (d *direct) LocalAddr() net.Addr  { return d.local }
func (d *direct) RemoteAddr() net.Addr { return d.remote }
func (d *direct) CloseWrite() error    { return unix.Shutdown(d.fd, unix.SHUT_WR) }

func (d *direct) SetLinger(seconds int) error {
	var option unix.Linger
	if seconds >= 0 {
		option = unix.Linger{Onoff: 1, Linger: int32(seconds)}
	}
	return unix.SetsockoptLinger(d.fd, unix.SOL_SOCKET, unix.SO_LINGER, &option)
}

func (d *direct) SetKeepAliveConfig(config net.KeepAliveConfig) error {
	return errors.Join(
		unix.SetsockoptInt(d.fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, int(config.Idle/time.Second)),
		unix.SetsockoptInt(d.fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, int(config.Interval/time.Second)),
		unix.SetsockoptInt(d.fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, config.Count),
		unix.SetsockoptInt(d.fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
	)
}
