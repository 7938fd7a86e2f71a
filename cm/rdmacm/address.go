//go:build rdma && linux && cgo

package rdmacm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/wv/wv/internal/hostport"
)

// isName reports whether looking host up may wait for the network.
func isName(host string) bool {
	_, err := netip.ParseAddr(host)
	return err != nil && host != ""
}

// lookUp returns one address for host:port. Of a name's addresses, it prefers one
// of the device's own, and then one of the same family as the device's first.
func (t *transport) lookUp(ctx context.Context, addr string) (netip.AddrPort, error) {
	host, port, err := hostport.Split(addr)
	switch {
	case err != nil:
		return netip.AddrPort{}, err
	case host == "" && t.iwarp && t.Addrs[0].Is4(): // the kernel rejects IPv4 requests to an iWARP listener on ::
		host = "0.0.0.0"
	case host == "":
		host = "::"
	}
	ip, err := netip.ParseAddr(host)
	if err != nil {
		ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			return netip.AddrPort{}, err
		}
		ip = slices.MaxFunc(ips, func(a, b netip.Addr) int { return t.preference(a.Unmap()) - t.preference(b.Unmap()) })
	}
	if _, err := strconv.Atoi(ip.Zone()); err != nil && ip.Zone() != "" {
		link, err := net.InterfaceByName(ip.Zone())
		if err != nil {
			return netip.AddrPort{}, fmt.Errorf("zone %q: %w", ip.Zone(), err)
		}
		ip = ip.WithZone(strconv.Itoa(link.Index))
	}
	return netip.AddrPortFrom(ip.Unmap(), port), nil
}

func (t *transport) preference(ip netip.Addr) int {
	switch {
	case slices.Contains(t.Addrs, ip):
		return 2
	case ip.Is4() == t.Addrs[0].Is4() && !ip.IsLoopback():
		return 1
	}
	return 0
}

// source returns the device's address on the destination's subnet, for which the
// routing table might pick another device. Without one, a wildcard leaves it to the table.
func (t *transport) source(to netip.Addr) netip.Addr {
	if slices.Contains(t.Addrs, to) {
		return to
	}
	for _, subnet := range t.subnets {
		if subnet.Contains(to) {
			return subnet.Addr()
		}
	}
	if to.Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

// bind gives id a local address: one of the device's, or a wildcard.
func (t *transport) bind(id cmID, addr netip.AddrPort) (err error) {
	if addr.Addr() == netip.IPv6Unspecified() {
		if err := id.allowBothFamilies(); err != nil {
			return err
		}
	}
	if t.siw() && addr.Port() == 0 {
		err = t.bindFreeTCPPort(id, addr.Addr())
	} else {
		err = t.bindPort(id, addr)
	}
	switch {
	case errors.Is(err, syscall.ENODEV), errors.Is(err, syscall.EADDRNOTAVAIL):
	case err != nil || addr.Addr().IsUnspecified() || id.device() == t.context.device():
		return err
	case id.device() != verbsDevice{}:
		return fmt.Errorf("%v belongs to %s, not %s: open that device, or use one of %v", addr.Addr(), id.device().name(), t.Name, t.Addrs)
	}
	return fmt.Errorf("no RDMA device owns %v: use one of %s's addresses, %v", addr.Addr(), t.Name, t.Addrs)
}

// bindPort reports every clash of ports as EADDRINUSE. If either address is a wildcard,
// the kernel gives EADDRNOTAVAIL, as it does for an address that is not this machine's.
func (t *transport) bindPort(id cmID, addr netip.AddrPort) error {
	err := id.bind(addr)
	ours := addr.Addr().IsUnspecified() || slices.Contains(t.Addrs, addr.Addr())
	if errors.Is(err, syscall.EADDRNOTAVAIL) && addr.Port() != 0 && ours {
		return failed("rdma_bind_addr", syscall.EADDRINUSE)
	}
	return err
}

func (t *transport) newKernelID(s serial) (cmID, error) {
	id, err := t.events.newID(s)
	if err != nil || t.tos == 0 {
		return id, err
	}
	if err := id.setTOS(t.tos); err != nil {
		return cmID{}, errors.Join(err, id.close())
	}
	return id, nil
}

// bound returns a new kernel id with that local address.
func (t *transport) bound(s serial, addr netip.AddrPort) (cmID, error) {
	id, err := t.newKernelID(s)
	if err != nil {
		return cmID{}, err
	}
	if err := t.bind(id, addr); err != nil {
		return cmID{}, errors.Join(err, id.close())
	}
	return id, nil
}

// The connection manager's port space is modelled on TCP's, and users of net expect
// this type.
func netAddr(a netip.AddrPort) net.Addr { return net.TCPAddrFromAddrPort(a) }
