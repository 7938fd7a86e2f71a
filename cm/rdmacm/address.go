//go:build rdma && linux && cgo

package rdmacm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/wv/wv/internal/hostport"
)

// lookUp returns the addresses of host:port: first those on the device's subnets.
// A zone is an interface's name.
func (t *transport) lookUp(ctx context.Context, addr string) ([]netip.AddrPort, error) {
	host, port, err := hostport.Split(addr)
	if err != nil {
		return nil, err
	}
	ips, err := hostport.LookUp(ctx, host)
	if err != nil {
		return nil, err
	}
	if len(ips) > 1 {
		slices.SortStableFunc(ips, func(a, b netip.Addr) int { return t.distance(a) - t.distance(b) })
	}
	addrs := make([]netip.AddrPort, len(ips))
	for i, ip := range ips {
		ip, err = withZoneName(ip)
		if err != nil {
			return nil, err
		}
		addrs[i] = netip.AddrPortFrom(ip, port)
	}
	return addrs, nil
}

func (t *transport) distance(ip netip.Addr) int {
	switch {
	case t.addrs.beside(recently(), ip).IsValid():
		return 0
	case !ip.IsLoopback():
		return 1
	}
	return 2
}

func withZoneName(ip netip.Addr) (netip.Addr, error) {
	if !needsZone(ip) || ip.Zone() == "" {
		return ip.WithZone(""), nil
	}
	index, err := hostport.ZoneIndex(ip.Zone())
	if err != nil {
		return ip, err
	}
	link, err := net.InterfaceByIndex(index)
	if err != nil {
		return ip, fmt.Errorf("zone %q: %w", ip.Zone(), err)
	}
	return ip.WithZone(link.Name), nil
}

// inZone gives a link-local address the zone, which the kernel does not always report.
func inZone(a netip.AddrPort, zone string) netip.AddrPort {
	if !needsZone(a.Addr()) {
		return a
	}
	return netip.AddrPortFrom(a.Addr().WithZone(zone), a.Port())
}

// localAddress returns the address for a Listen or Bind: of a name's, the device's own.
func (t *transport) localAddress(addr string) (netip.AddrPort, error) {
	addrs, err := t.lookUp(context.Background(), addr)
	if err != nil {
		return netip.AddrPort{}, err
	}
	own := slices.IndexFunc(addrs, func(a netip.AddrPort) bool { return t.addrs.beside(recently(), a.Addr()) == a.Addr() })
	local := addrs[max(own, 0)]
	return local, checkZone(local.Addr())
}

func checkZone(ip netip.Addr) error {
	if needsZone(ip) && ip.Zone() == "" {
		return &net.AddrError{Err: "a link-local address needs its interface, as in [fe80::1%eth0]:7471", Addr: ip.String()}
	}
	return nil
}

// destinations returns what a Connect tries, given the address from Bind, if any.
func (t *transport) destinations(ctx context.Context, addr string, from netip.Addr) ([]netip.AddrPort, error) {
	remotes, err := t.lookUp(ctx, addr)
	if err != nil {
		return nil, err
	}
	if first := remotes[0]; first.Addr().IsUnspecified() { // as for TCP, it means this machine
		remotes[0] = netip.AddrPortFrom(t.self(from), first.Port())
	}
	if from.IsValid() && !from.IsUnspecified() {
		remotes = slices.DeleteFunc(remotes, func(a netip.AddrPort) bool { return a.Addr().Is4() != from.Is4() })
	}
	if len(remotes) == 0 {
		return nil, &net.AddrError{Err: fmt.Sprintf("no address of the same family as %v, which was bound", from), Addr: addr}
	}
	return remotes, checkZone(remotes[0].Addr())
}

// self returns the device's address that is best reached from the one given to Bind.
func (t *transport) self(from netip.Addr) netip.Addr {
	if from.IsValid() && !from.IsUnspecified() {
		return from
	}
	if own, _ := t.addrs.list(); len(own) > 0 {
		return own[0]
	}
	return netip.IPv6Loopback() // to which no device leads
}

// source returns the address from Bind, or else the device's on the destination's subnet, for which
// the routing table might pick another device. Without one, a wildcard leaves it to the table.
func (t *transport) source(bound netip.AddrPort, to netip.Addr, known time.Time) netip.AddrPort {
	if bound.IsValid() && !bound.Addr().IsUnspecified() {
		return bound
	}
	ip := t.addrs.beside(known, to)
	switch {
	case ip.IsValid():
	case to.Is4():
		ip = netip.IPv4Unspecified()
	default:
		ip = netip.IPv6Unspecified()
	}
	return netip.AddrPortFrom(ip, bound.Port())
}

// families says what an id on the IPv6 wildcard takes, whatever the system's default.
type families bool

const bothFamilies, ownFamily families = true, false

// bind gives id a local address: one of the device's, or a wildcard.
func (t *transport) bind(id cmID, addr netip.AddrPort, f families) (err error) {
	if addr.Addr() == netip.IPv6Unspecified() {
		if err := id.setFamilies(f); err != nil {
			return err
		}
	}
	if t.hostTCP && addr.Port() == 0 {
		err = t.bindFreeTCPPort(id, addr.Addr())
	} else {
		err = t.bindPort(id, addr)
	}
	switch {
	case errors.Is(err, syscall.ENODEV), errors.Is(err, syscall.EADDRNOTAVAIL):
	case err != nil || addr.Addr().IsUnspecified() || id.device() == t.context.device():
		return err
	case id.device() != verbsDevice{}:
		return fmt.Errorf("%v belongs to %s, not %s: open that device, or use one of %v",
			addr.Addr(), id.device().name(), t.Name, &t.addrs)
	}
	return fmt.Errorf("no RDMA device owns %v: use one of %s's addresses, %v", addr.Addr(), t.Name, &t.addrs)
}

// bindPort reports every clash of ports as EADDRINUSE. If either address is a wildcard,
// the kernel gives EADDRNOTAVAIL, as it does for an address that is not this machine's.
func (t *transport) bindPort(id cmID, addr netip.AddrPort) error {
	err := id.bind(addr)
	if !errors.Is(err, syscall.EADDRNOTAVAIL) || addr.Port() == 0 {
		return err
	}
	if ip := addr.Addr(); ip.IsUnspecified() || t.addrs.beside(time.Now(), ip) == ip {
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
func (t *transport) bound(s serial, addr netip.AddrPort, f families) (cmID, error) {
	id, err := t.newKernelID(s)
	if err != nil {
		return cmID{}, err
	}
	if err := t.bind(id, addr, f); err != nil {
		return cmID{}, errors.Join(err, id.close())
	}
	return id, nil
}

// The connection manager's port space is modelled on TCP's, and users of net expect
// this type.
func netAddr(a netip.AddrPort) net.Addr { return net.TCPAddrFromAddrPort(a) }
