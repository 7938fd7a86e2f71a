//go:build rdma && linux && cgo

package rdmacm

// This file finds out which of the machine's addresses are a device's.

import (
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// localAddr is an address of this machine. A link-local one has its interface's name as its zone.
type localAddr struct {
	ip     netip.Addr
	subnet netip.Prefix
}

// needsZone reports whether ip is link-local IPv6.
func needsZone(ip netip.Addr) bool { return ip.Is6() && ip.IsLinkLocalUnicast() }

// localAddrs leaves out loopback addresses. IPv4 comes first.
func localAddrs() (all []localAddr, err error) {
	addrs, err := net.InterfaceAddrs()
	for _, addr := range addrs {
		if subnet, err := netip.ParsePrefix(addr.String()); err == nil && !subnet.Addr().IsLoopback() && !needsZone(subnet.Addr()) {
			all = append(all, localAddr{subnet.Addr(), subnet})
		}
	}
	// Package net tells an address's interface only by reading all addresses again for each interface.
	table, _ := os.ReadFile("/proc/net/if_inet6") // which a kernel without IPv6 lacks
	for line := range strings.Lines(string(table)) {
		var digits, link string
		var index, bits, scope, flags int
		_, _ = fmt.Sscanf(line, "%s %x %x %x %x %s", &digits, &index, &bits, &scope, &flags, &link)
		b, _ := hex.DecodeString(digits)
		if ip, _ := netip.AddrFromSlice(b); needsZone(ip) {
			all = append(all, localAddr{ip.WithZone(link), netip.PrefixFrom(ip, bits)})
		}
	}
	slices.SortFunc(all, func(a, b localAddr) int { return a.ip.Compare(b.ip) })
	return all, err
}

// addrBook knows a device's addresses, which change at any time. It asks the connection manager
// about each only when that is needed, since a machine may have thousands.
type addrBook struct {
	device verbsDevice

	mu    sync.Mutex // held while asking
	at    time.Time  // when all was read
	all   []localAddr
	owned map[netip.Addr]bool
}

// recently is the oldest reading that is trusted until something fails.
func recently() time.Time { return time.Now().Add(-time.Second) }

// find returns the device's addresses that are wanted, as they were at that time or later.
func (b *addrBook) find(known time.Time, wanted func(localAddr) bool) (found []netip.Addr, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.at.Before(known) {
		all, err := localAddrs()
		if err != nil {
			return nil, err
		}
		b.at, b.all, b.owned = time.Now(), all, make(map[netip.Addr]bool)
	}
	for _, a := range b.all {
		if !wanted(a) {
			continue
		}
		if _, asked := b.owned[a.ip]; !asked {
			owned, err := b.ask(a.ip)
			if err != nil {
				return nil, err
			}
			b.owned[a.ip] = owned
		}
		if b.owned[a.ip] {
			found = append(found, a.ip)
		}
	}
	return found, nil
}

func (b *addrBook) ask(ip netip.Addr) (owned bool, err error) {
	channel, err := newCMChannel()
	if err != nil {
		return false, deviceFileError(err, "rdma_ucm")
	}
	defer channel.close()
	probe, err := channel.newID(0)
	if err != nil {
		return false, err
	}
	owned = probe.bind(netip.AddrPortFrom(ip, 0)) == nil && probe.device() == b.device
	return owned, probe.close()
}

// list returns what [Device.Addrs] holds.
func (b *addrBook) list() ([]netip.Addr, error) {
	found, err := b.find(recently(), func(a localAddr) bool { return !needsZone(a.ip) })
	if err != nil || len(found) > 0 {
		return found, err
	}
	return b.find(recently(), func(a localAddr) bool { return needsZone(a.ip) })
}

// String is for the remedy in an error.
func (b *addrBook) String() string {
	found, _ := b.list() // the error that is being explained matters more
	return fmt.Sprint(found)
}

// beside returns an address on ip's subnet, which is ip itself if the device has that. If the
// addresses cannot be read, there is none.
func (b *addrBook) beside(known time.Time, ip netip.Addr) (own netip.Addr) {
	found, _ := b.find(known, func(a localAddr) bool { return a.subnet.Contains(ip.WithZone("")) && a.ip.Zone() == ip.Zone() })
	if len(found) > 0 {
		own = found[max(slices.Index(found, ip), 0)]
	}
	return own
}

// zoneOf returns the zone of one of the device's addresses.
func (b *addrBook) zoneOf(ip netip.Addr) string {
	if !needsZone(ip) {
		return ""
	}
	for _, known := range [...]time.Time{recently(), time.Now()} {
		if found, _ := b.find(known, func(a localAddr) bool { return a.subnet.Addr() == ip }); len(found) > 0 {
			return found[0].Zone()
		}
	}
	return ""
}
