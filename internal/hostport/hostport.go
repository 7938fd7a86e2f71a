// Package hostport parses and looks up the host:port addresses that every transport takes.
package hostport

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"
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

// Ephemerals is how many ports there are to pick from for port 0, where no kernel does that.
const Ephemerals = 32768

// Ephemeral returns the n'th of those, which are the highest ports, and starts again after the last.
func Ephemeral(n uint) uint16 { return uint16(1<<16 - Ephemerals + n%Ephemerals) }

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

// LookUp returns a host's addresses, with their zones. There is at least one. An empty host is ::.
func LookUp(ctx context.Context, host string) ([]netip.Addr, error) {
	if ip, err := netip.ParseAddr(cmp.Or(host, "::")); err == nil {
		return []netip.Addr{ip.Unmap()}, nil
	}
	found, err := net.DefaultResolver.LookupIPAddr(ctx, host)
	if err == nil && len(found) == 0 {
		err = &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
	}
	ips := make([]netip.Addr, len(found))
	for i, a := range found {
		ip, _ := netip.AddrFromSlice(a.IP)
		ips[i] = ip.Unmap().WithZone(a.Zone)
	}
	return ips, err
}

// Share returns the context in which a Connect tries address i of n. It ends after that address's
// share of the timeout, which as in package net is 2 seconds at least. The last one has no limit.
func Share(ctx context.Context, timeout time.Duration, i, n int) (context.Context, context.CancelFunc) {
	if i == n-1 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, max(timeout/time.Duration(n), 2*time.Second))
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
