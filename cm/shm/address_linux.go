package shm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/wv/wv/internal/hostport"
)

// address is one of this transport's.
type address struct {
	ip   netip.Addr
	port uint16
}

func (a *address) public() net.Addr {
	return &hostport.Addr{Net: network, Host: a.ip.String(), Port: a.port}
}

// socketName returns the abstract Unix socket that stands for a's port. There is one
// for IPv4 and one for IPv6. It has no version, so that a mismatch can be named.
func (a *address) socketName() string {
	if a.ip.Is4() {
		return fmt.Sprint("@wv-shm/4/", a.port)
	}
	return fmt.Sprint("@wv-shm/6/", a.port)
}

var loopbacks = []netip.Addr{netip.MustParseAddr(hostport.Loopback), netip.IPv6Loopback()}

// localIPs returns what host stands for, the usual meaning first. If that is not this
// machine, the error matches elsewhere. It asks no name server.
func localIPs(host string, elsewhere error) ([]netip.Addr, error) {
	if host == "" {
		return []netip.Addr{netip.IPv4Unspecified()}, nil
	}
	ip, err := netip.ParseAddr(host)
	if err != nil {
		name := strings.TrimSuffix(host, ".")
		if own, _ := os.Hostname(); strings.EqualFold(name, "localhost") || strings.EqualFold(name, own) {
			return loopbacks, nil
		}
		return nil, fmt.Errorf("%w: shm stays on this host, and %q is neither localhost nor its name", elsewhere, host)
	}
	ip = ip.Unmap().WithZone("")
	if ip.IsLoopback() || ip.IsUnspecified() {
		return []netip.Addr{ip}, nil
	}
	own, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(own, func(a net.Addr) bool { n, ok := a.(*net.IPNet); return ok && n.IP.Equal(ip.AsSlice()) }) {
		return nil, fmt.Errorf("%w: shm stays on this host, and %v is not one of its addresses", elsewhere, ip)
	}
	return []netip.Addr{ip}, nil
}

// binding holds a port, through sockets that are bound to its names.
type binding struct {
	addr    address
	sockets []*os.File
}

func bind(addr string) (*binding, error) {
	host, port, err := hostport.Split(addr)
	if err != nil {
		return nil, err
	}
	ips, err := localIPs(host, syscall.EADDRNOTAVAIL)
	if err != nil {
		return nil, err
	}
	if port != 0 {
		return bindPort(address{ips[0], port})
	}
	start := rand.UintN(hostport.Ephemerals)
	for i := range uint(hostport.Ephemerals) {
		b, err := bindPort(address{ips[0], hostport.Ephemeral(start + i)})
		if !errors.Is(err, syscall.EADDRINUSE) {
			return b, err
		}
	}
	return nil, fmt.Errorf("no port is free: %w", syscall.EADDRINUSE)
}

// bindPort takes a wildcard's port in both families, as package net does.
func bindPort(addr address) (*binding, error) {
	b, ips := &binding{addr: addr}, []netip.Addr{addr.ip}
	if addr.ip.IsUnspecified() {
		ips = loopbacks
	}
	for _, ip := range ips {
		name := (&address{ip, addr.port}).socketName()
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err == nil {
			b.sockets = append(b.sockets, os.NewFile(uintptr(fd), name))
			err = unix.Bind(fd, &unix.SockaddrUnix{Name: name})
		}
		if err != nil {
			b.close()
			return nil, err
		}
	}
	return b, nil
}

func (b *binding) close() {
	for _, socket := range b.sockets {
		_ = socket.Close()
	}
}
