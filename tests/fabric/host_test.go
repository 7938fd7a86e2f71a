//go:build rdma && guest

package fabric

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/endpoint"
)

const maxSubnets = 250

// subnet numbers an interface and its addresses. Interfaces and devices are not deleted after a test: librdmacm
// keeps a device's context open, so that would wait for this process.
type subnet int64

var lastSubnet atomic.Int64

func newSubnet() subnet { return subnet(lastSubnet.Add(1)) }

// These are the last parts of a subnet's addresses.
const (
	first  = 1
	second = 2
	silent = 99 // a neighbour that never answers
)

func (s subnet) v4(host int) string { return fmt.Sprintf("10.77.%d.%d", s, host) }
func (s subnet) v6(host int) string { return fmt.Sprintf("fd77:%d::%d", s, host) }
func (s subnet) link() string       { return fmt.Sprint("wv", s) }
func (s subnet) name() string       { return fmt.Sprintf("host%d.test", s) }
func (s subnet) staleName() string  { return fmt.Sprintf("stale%d.test", s) }

// writeHostsFile changes only the guest's copy.
func writeHostsFile() error {
	var b strings.Builder
	for s := range subnet(maxSubnets) {
		for _, ip := range []string{s.v4(first), s.v4(second), s.v6(first)} {
			fmt.Fprintln(&b, ip, s.name())
		}
		for _, ip := range []string{s.v4(silent), s.v4(first)} {
			fmt.Fprintln(&b, ip, s.staleName())
		}
	}
	return os.WriteFile("/etc/hosts", []byte(b.String()), 0o644)
}

// host is a transport on an interface that leads nowhere.
type host struct {
	subnet
	kind string // rxe, siw, iwarp or auto
	mux  bool
}

// newHost makes the interface, with the addresses that the commands add to it. They may use %[1]s for its name.
func newHost(t *testing.T, kind string, commands func(subnet) string) host {
	h := host{subnet: newSubnet(), kind: kind}
	ip(t, "link add %[1]s up type veth peer name %[1]s-far\nlink set %[1]s-far arp off addrgenmode none\nlink set %[1]s-far up\n"+commands(h.subnet), h.link())
	sysctl(t, "ipv4/conf/"+h.link()+"/promote_secondaries", "1")
	if h.hasDevice() {
		addDevice(t, kind, h.link())
	}
	return h
}

func (h host) hasDevice() bool { return h.kind == "rxe" || h.kind == "siw" }

func usualAddrs(s subnet) string {
	return "addr add " + s.v4(first) + "/24 dev %[1]s\n" +
		"addr add " + s.v4(second) + "/24 dev %[1]s\n" +
		"addr add " + s.v6(first) + "/64 dev %[1]s nodad\n" +
		"neigh add " + s.v4(silent) + " lladdr 02:00:00:00:00:99 dev %[1]s\n" + linkLocalAddr(s)
}

func linkLocalAddr(s subnet) string { return fmt.Sprintf("addr add fe80::%d/64 dev %%[1]s nodad", s) }

func (h host) linkLocal() string { return fmt.Sprintf("fe80::%d%%%s", h.subnet, h.link()) }

// addDevice gives the device its interface's name.
func addDevice(t *testing.T, kind, link string) {
	sh(t, "rdma link add %[1]s type %[2]s netdev %[1]s", link, kind)
	eventually(t, "a usable device", func() bool {
		_, err := rdmacm.Driver{Device: link}.Lookup()
		return err == nil
	})
}

func (h host) driver(peerTimeout time.Duration) (d cm.Driver) {
	switch h.kind {
	case "iwarp":
		d = iwarp.Driver{PeerTimeout: peerTimeout}
	case "auto":
		d = auto.Driver{Paths: auto.TCP, PeerTimeout: peerTimeout}
	default:
		d = rdmacm.Driver{Device: h.link(), PeerTimeout: peerTimeout}
	}
	if h.mux {
		d = mux.Driver{Over: d}
	}
	return d
}

func (h host) open(t *testing.T) *endpoint.Provider { return open(t, h.driver(0)) }

var sharedHosts struct {
	sync.Mutex
	byKind map[string]host
}

// sharedHost is for tests that leave its addresses alone.
func sharedHost(t *testing.T, kind string) host {
	sharedHosts.Lock()
	defer sharedHosts.Unlock()
	if sharedHosts.byKind == nil {
		sharedHosts.byKind = make(map[string]host)
	}
	if _, made := sharedHosts.byKind[kind]; !made {
		sharedHosts.byKind[kind] = newHost(t, kind, usualAddrs)
	}
	return sharedHosts.byKind[kind]
}

const (
	plainTransports = "rxe siw iwarp auto"
	allTransports   = plainTransports + " mux+iwarp mux+rxe"
)

// each runs a test on the transports side by side. Their hosts are new if commands is not nil.
func each(t *testing.T, transports string, commands func(subnet) string, test func(*testing.T, host)) {
	t.Parallel()
	for name := range strings.FieldsSeq(transports) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			kind, muxed := strings.CutPrefix(name, "mux+")
			var h host
			if commands == nil {
				h = sharedHost(t, kind)
			} else {
				h = newHost(t, kind, commands)
			}
			require.Less(t, h.subnet, subnet(maxSubnets))
			h.mux = muxed
			test(t, h)
		})
	}
}
