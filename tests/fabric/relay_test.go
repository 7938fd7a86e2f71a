//go:build rdma && guest

package fabric

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm/rdmacm"
)

// frame is what the relay has seen of an Ethernet frame.
type frame struct {
	kind  string // a message of the connection manager, "ARP", "request" or "ACK"; empty for others
	fromA bool
	tos   byte
	at    time.Time
}

var managementMessages = map[uint16]string{0x10: "REQ", 0x11: "MRA", 0x12: "REJ", 0x13: "REP", 0x14: "RTU", 0x15: "DREQ", 0x16: "DREP"}

func parseFrame(b []byte, fromA bool) frame {
	const (
		etherType, ipv4, udp, bth = 12, 14, 34, 42
		attribute                 = bth + 12 + 8 + 16 // behind the DETH, in the MAD's header
		rocePort                  = 4791
		opcodeACK, opcodeDatagram = 0x11, 0x64
	)
	f, word := frame{fromA: fromA, at: time.Now()}, func(at int) uint16 { return binary.BigEndian.Uint16(b[at:]) }
	switch {
	case word(etherType) == unix.ETH_P_ARP:
		f.kind = "ARP"
	case word(etherType) != unix.ETH_P_IP || len(b) <= bth || word(udp+2) != rocePort:
	case b[bth] == opcodeDatagram:
		f.kind = managementMessages[word(attribute)]
	case b[bth] == opcodeACK:
		f.kind, f.tos = "ACK", b[ipv4+1]
	default:
		f.kind, f.tos = "request", b[ipv4+1]
	}
	return f
}

// end is an rxe device on a cable.
type end struct {
	rdmacm.Driver
	ip string
}

// cable joins two rxe devices. Each has a veth pair, between whose far ends the frames are relayed.
type cable struct {
	a, b end

	mu    sync.Mutex
	drop  func(frame) bool // nil for none
	delay time.Duration
	seen  []frame // including those that were dropped
}

func newCable(t *testing.T, mtuA, mtuB int) *cable {
	s, c := newSubnet(), new(cable)
	var far [2]*os.File
	for i, e := range []*end{&c.a, &c.b} {
		link := s.link() + "ab"[i:i+1]
		*e = end{rdmacm.Driver{Device: link}, s.v4(i + 1)}
		ip(t, "link add %[1]s mtu %[2]d up type veth peer name %[1]s-far mtu %[2]d\nlink set %[1]s-far arp off up\naddr add %[3]s/24 dev %[1]s",
			link, []int{mtuA, mtuB}[i], e.ip)
		sysctl(t, "ipv6/conf/"+link+"-far/disable_ipv6", "1")
		sysctl(t, "ipv4/conf/"+link+"/accept_local", "1") // the peer's address is this machine's too
		addDevice(t, "rxe", link)
		far[i] = packetSocket(t, link+"-far")
	}
	var relaying sync.WaitGroup
	c.relay(&relaying, far[0], far[1], true)
	c.relay(&relaying, far[1], far[0], false)
	t.Cleanup(func() {
		far[0].Close()
		far[1].Close()
		relaying.Wait()
	})
	return c
}

func packetSocket(t *testing.T, name string) *os.File {
	link, err := net.InterfaceByName(name)
	require.NoError(t, err)
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	require.NoError(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 32<<20))
	require.NoError(t, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1))
	everyProtocol := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	require.NoError(t, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: link.Index}))
	return os.NewFile(uintptr(fd), name)
}

func (c *cable) relay(wg *sync.WaitGroup, from, to *os.File, fromA bool) {
	type delayed struct {
		bytes []byte
		due   time.Time
	}
	line := make(chan delayed, 1<<14)
	wg.Go(func() {
		defer close(line)
		b := make([]byte, 16<<10)
		for n, err := from.Read(b); err == nil; n, err = from.Read(b) {
			f := parseFrame(b[:n], fromA)
			if delay, dropped := c.judge(f); !dropped {
				line <- delayed{bytes.Clone(b[:n]), f.at.Add(delay)}
			}
		}
	})
	wg.Go(func() {
		for d := range line {
			time.Sleep(time.Until(d.due))
			_, _ = to.Write(d.bytes) // a frame beyond the MTU is lost, as on a wire
		}
	})
}

func (c *cable) judge(f frame) (delay time.Duration, dropped bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen = append(c.seen, f)
	return c.delay, f.kind != "" && c.drop != nil && c.drop(f)
}

// impair replaces the fault, and forgets what has been seen.
func (c *cable) impair(delay time.Duration, drop func(frame) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.delay, c.drop, c.seen = delay, drop, nil
}

func (c *cable) cut() { c.impair(0, func(frame) bool { return true }) }

func (c *cable) frames(kind string) []frame {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.seen), func(f frame) bool { return f.kind != kind })
}

// connections counts the kernel's queue pairs and ids on both devices.
func (c *cable) connections(t *testing.T) (n int) {
	var devices []struct {
		Name string `json:"ifname"`
		QP   int
	}
	require.NoError(t, json.Unmarshal([]byte(sh(t, "rdma -j resource show")), &devices))
	for _, d := range devices {
		if d.Name == c.a.Device || d.Name == c.b.Device {
			n += d.QP
		}
	}
	require.Positive(t, n, "each device has a queue pair for its management")
	// A test that listens on every address meanwhile has an id on every device.
	for id := range strings.Lines(sh(t, "rdma resource show cm_id")) {
		ours := strings.HasPrefix(id, "link "+c.a.Device+"/") || strings.HasPrefix(id, "link "+c.b.Device+"/")
		if ours && !strings.Contains(id, " state LISTEN ") {
			n++
		}
	}
	return n
}
