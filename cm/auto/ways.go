package auto

import (
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/wv/wv/cm/rdmacm"
)

// way is one path to a listener.
type way struct {
	path   Paths
	remote netip.AddrPort
	local  netip.Addr // the source, or the zero value for the system's choice
	zone   string     // of remote

	// proven is true once it has led to the link's server. Until then the address may be another host's.
	proven bool

	// After a failure it is left alone for a rest, which is twice as long each time.
	rest     time.Duration
	failedAt time.Time
	failure  error
}

// A way that has been in use for steadyTime starts afresh.
const minRest, maxRest, steadyTime = time.Second, 5 * time.Minute, time.Minute

// failed counts the failures within one rest as one, since a link that has no wire tries its ways many times a second.
func (w *way) failed(err error) {
	if w.restLeft() == 0 {
		w.rest = min(max(2*w.rest, minRest), maxRest)
	}
	w.failedAt, w.failure = time.Now(), err
}

func (w *way) restLeft() time.Duration { return max(w.rest-time.Since(w.failedAt), 0) }

// address returns host:port.
func (w *way) address() string {
	return netip.AddrPortFrom(w.remote.Addr().WithZone(w.zone), w.remote.Port()).String()
}

// subnet is one of this host's addresses.
type subnet struct {
	netip.Prefix
	card string // the interface
}

// subnets leaves out loopback and link-local addresses, and interfaces that are down.
func subnets() (all []subnet) {
	cards, _ := net.Interfaces() // Without them, only the dialled address is used.
	for _, card := range cards {
		if card.Flags&net.FlagUp == 0 || card.Flags&net.FlagLoopback != 0 {
			continue
		}
		addrs, _ := card.Addrs()
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				all = append(all, subnet{prefix, card.Name})
			}
		}
	}
	return all
}

func cardOf(own []subnet, ip netip.Addr) string {
	if i := slices.IndexFunc(own, func(s subnet) bool { return s.Addr() == ip }); i >= 0 {
		return own[i].card
	}
	return ""
}

// tcpWays returns one for each further card that has an offered address on its own subnet. A server
// cannot make its client dial anything else.
func tcpWays(own []subnet, first netip.Addr, offered []netip.AddrPort) (ways []*way) {
	used := map[string]bool{cardOf(own, first): true}
	for _, remote := range offered {
		i := slices.IndexFunc(own, func(s subnet) bool { return !used[s.card] && s.Contains(remote.Addr()) })
		if i >= 0 && cardOf(own, remote.Addr()) == "" {
			used[own[i].card] = true
			ways = append(ways, &way{path: TCP, remote: remote, local: own[i].Addr()})
		}
	}
	return ways
}

// deviceWays returns one for each device that has an offered one of its kind on its own subnet, or at the
// two ends of the dialled connection. No two share a device at either end. That of the dialled connection comes first.
func deviceWays(own []subnet, devices []rdmacm.Device, dialled *way, first netip.Addr, offered []deviceOffer) (ways []*way) {
	offered = slices.Clone(offered)
	for _, d := range devices {
		for _, local := range d.Addrs {
			near := func(o deviceOffer) bool {
				remote := o.Addr.Addr()
				onSubnet := slices.ContainsFunc(own, func(s subnet) bool { return s.Addr() == local && s.Contains(remote) })
				return o.Kind == d.Kind && (onSubnet || local == first && remote == dialled.remote.Addr())
			}
			if i := slices.IndexFunc(offered, near); i >= 0 {
				taken := offered[i]
				ways = append(ways, &way{path: RDMA, remote: taken.Addr, local: local})
				offered = slices.DeleteFunc(offered, func(o deviceOffer) bool { return o.Device == taken.Device })
				break
			}
		}
	}
	if i := slices.IndexFunc(ways, func(w *way) bool { return w.local == first }); i > 0 {
		ways[0], ways[i] = ways[i], ways[0]
	}
	return ways
}

// startAt returns the ways with the lane's own first.
func startAt(ways []*way, lane int) []*way {
	if len(ways) == 0 {
		return nil
	}
	at := lane % len(ways)
	return slices.Concat(ways[at:], ways[:at])
}
