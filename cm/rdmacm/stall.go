//go:build rdma && linux && cgo

package rdmacm

// siw leaves a dead peer to the kernel's TCP, which repeats a segment for a quarter of an hour, and
// a program cannot set its sockets' options. But the kernel's table of sockets shows those repeats.

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// stall follows a socket's count of unanswered segments from check to check. An answer resets that
// count, so a peer that is slow or pushes back has no stall.
type stall struct{ first, last, checks int }

func (s *stall) note(unanswered int) {
	if s.last == 0 || unanswered < s.last {
		*s = stall{first: unanswered}
	}
	s.last = unanswered
	s.checks++
}

// hopeless takes three checks, since the probe goes out after two and the sixth is too late.
func (s *stall) hopeless() bool { return s.checks >= checksPerTimeout-3 && s.last > s.first }

type socketPair struct{ local, remote netip.AddrPort }

func pairOf(local, remote netip.AddrPort) socketPair {
	plain := func(a netip.AddrPort) netip.AddrPort {
		return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
	}
	return socketPair{plain(local), plain(remote)}
}

// unansweredSockets returns that count for each TCP socket where it is not 0.
func unansweredSockets() map[socketPair]int {
	counts := make(map[socketPair]int)
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(path) // without it, TCP's own limit remains
		parseSockets(string(table), counts)
	}
	return counts
}

func parseSockets(table string, counts map[socketPair]int) {
	const local, remote, retransmits, probes = 1, 2, 6, 8
	for line := range strings.Lines(table) {
		columns := strings.Fields(line)
		if len(columns) <= probes {
			continue
		}
		r, _ := strconv.ParseUint(columns[retransmits], 16, 16) // the heading counts as 0
		p, _ := strconv.ParseUint(columns[probes], 10, 16)
		if r+p > 0 {
			counts[pairOf(parseSocketAddr(columns[local]), parseSocketAddr(columns[remote]))] = int(r + p)
		}
	}
}

// parseSocketAddr takes an address that is printed as 32-bit words in this machine's byte order.
func parseSocketAddr(s string) netip.AddrPort {
	words, digits, _ := strings.Cut(s, ":")
	b, _ := hex.DecodeString(words)
	for i := 0; i+4 <= len(b); i += 4 {
		binary.NativeEndian.PutUint32(b[i:], binary.BigEndian.Uint32(b[i:]))
	}
	ip, _ := netip.AddrFromSlice(b)
	port, _ := strconv.ParseUint(digits, 16, 16)
	return netip.AddrPortFrom(ip, uint16(port))
}
