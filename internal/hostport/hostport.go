// Package hostport parses the host:port addresses that every transport takes.
package hostport

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// Split checks addr's syntax and returns its parts. It looks nothing up.
func Split(addr string) (host string, port uint16, err error) {
	host, digits, err := net.SplitHostPort(addr)
	if err != nil {
		if addr == "" {
			err = &net.AddrError{Err: "missing address: want host:port"}
		}
		return "", 0, err
	}
	n, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return "", 0, &net.AddrError{Err: "invalid port: want a number from 0 to 65535", Addr: addr}
	}
	return host, uint16(n), nil
}

// Addr is an address on a transport that has no IP network under it.
type Addr struct {
	Net  string
	Host string // as Canonical returns it
	Port uint16
}

// Network returns the transport's name.
func (a *Addr) Network() string { return a.Net }

// String returns host:port.
func (a *Addr) String() string { return net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port))) }

// The canonical spellings of two hosts.
const (
	Any      = "0.0.0.0"
	Loopback = "127.0.0.1"
)

// Canonical returns one spelling for all the ways to write a host.
func Canonical(host string) string {
	if host == Loopback || strings.EqualFold(host, "localhost") {
		return Loopback
	}
	ip, err := netip.ParseAddr(host)
	switch {
	case host == "" || ip.IsUnspecified():
		return Any
	case err != nil:
		return strings.ToLower(host)
	}
	return ip.Unmap().String()
}

// ZoneIndex returns the number of the interface that an IPv6 zone names, or 0 for no zone.
func ZoneIndex(zone string) (int, error) {
	if index, err := strconv.Atoi(cmp.Or(zone, "0")); err == nil {
		return index, nil
	}
	link, err := net.InterfaceByName(zone)
	if err != nil {
		return 0, fmt.Errorf("zone %q: %w", zone, err)
	}
	return link.Index, nil
}
