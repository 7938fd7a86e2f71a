//go:build rdma && linux && cgo

package rdmacm

// This file makes up for what siw, the kernel's software iWARP, does unlike a NIC.

import (
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
)

const (
	siwVendor = 0x626d74

	// siw's library takes a queue that starts at page 144 of its context for a failed
	// one. A first completion queue of this size covers that page.
	siwFirstQueueSize = 1 << 15

	// siwReplyGap is how long the passive side waits for the active side to send
	// first. siw fails a connection if data is queued right behind the reply.
	siwReplyGap = 100 * time.Millisecond

	// Data that reaches siw just as its handshake ends lies unread until more comes. So
	// until the peer has answered a Read, it gets empty Writes at doubling intervals.
	siwFirstNudge = 20 * time.Millisecond
	siwLastNudge  = 10 * time.Second
)

// siwState is guarded by id.mu. On other devices it stays zero, and changes nothing.
//
// siw completes a Send once TCP has taken it, and a close can then lose it. So a Send
// or Write is reported only when a later Read has come back, and if the caller posts
// none, an empty one is added.
type siwState struct {
	confirms  bool
	confirmed uint64 // transfers numbered below this have reached the peer
	probing   bool   // an added Read is under way

	holdUntil time.Time     // nothing is sent before this
	nudge     time.Duration // the next interval, or 0 for no more
	timer     *time.Timer
}

func (s *siwState) start(passive, mayRead bool) {
	if s.confirms = mayRead; mayRead {
		s.nudge = siwFirstNudge
	}
	if passive {
		s.holdUntil = time.Now().Add(siwReplyGap)
	}
}

func (s *siwState) stop() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// succeeded notes that the transfer with that number has.
func (s *siwState) succeeded(x *transfer, number uint64) {
	if x.kind == cm.OpRead {
		s.confirmed, s.nudge = max(s.confirmed, number+1), 0
		s.probing = s.probing && x.op != nil
	}
	if x.kind == cm.OpRecv {
		s.holdUntil = time.Time{}
	}
}

// deliverable returns how many of the oldest transfers may be reported.
func (s *siwState) deliverable(sends *workQueue) int {
	if !s.confirms {
		return sends.Len()
	}
	return int(max(s.confirmed, sends.first) - sends.first)
}

// prepareSIW adds what siw needs to the send queue, and reports whether that may be
// posted now. It needs id.mu.
func (id *id) prepareSIW() bool {
	s, q := &id.siw, &id.sends
	if q.Len() == 0 {
		return false
	}
	if !s.holdUntil.IsZero() {
		if wait := time.Until(s.holdUntil); wait > 0 {
			id.wake(wait, func() {})
			return false
		}
		s.holdUntil = time.Time{}
	}
	if s.confirms && !s.probing && q.At(q.Len()-1).kind != cm.OpRead {
		q.Push(transfer{work: work{kind: cm.OpRead}})
		s.probing = true
	}
	if s.nudge > 0 && s.nudge < siwLastNudge {
		id.wake(s.nudge, func() {
			if s.nudge *= 2; s.nudge > 0 {
				q.Push(transfer{work: work{kind: cm.OpWrite}})
			}
		})
	}
	return true
}

// wake calls f and advance after a while, with id.mu held, unless a timer is running.
func (id *id) wake(after time.Duration, f func()) {
	if id.siw.timer != nil {
		return
	}
	id.siw.timer = time.AfterFunc(after, func() {
		id.mu.Lock()
		defer id.mu.Unlock()
		if id.siw.timer = nil; id.phase == connected {
			f()
			id.advance()
		}
	})
}

// bindFreeTCPPort lets TCP pick the port. siw uses the kernel's TCP sockets, but the
// connection manager would pick one without asking whether TCP has it in use.
func bindFreeTCPPort(id cmID, ip netip.Addr) error {
	for range 8 {
		if err := id.bind(netip.AddrPortFrom(ip, freeTCPPort(ip.Is4()))); !errors.Is(err, unix.EADDRINUSE) {
			return err
		}
	}
	return id.bind(netip.AddrPortFrom(ip, 0))
}

// freeTCPPort returns 0 if it finds none.
func freeTCPPort(ipv4 bool) uint16 {
	family, addr := unix.AF_INET6, unix.Sockaddr(new(unix.SockaddrInet6))
	if ipv4 {
		family, addr = unix.AF_INET, new(unix.SockaddrInet4)
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd) //nolint:errcheck // nothing was written
	if unix.Bind(fd, addr) == nil {
		addr, _ = unix.Getsockname(fd)
	}
	switch addr := addr.(type) {
	case *unix.SockaddrInet4:
		return uint16(addr.Port)
	case *unix.SockaddrInet6:
		return uint16(addr.Port)
	}
	return 0
}

// awaitPlacement waits for a segment that siw was copying as its registration ended.
// It copies with preemption off, and a global barrier waits for every such section.
func awaitPlacement() {
	const membarrierGlobal = 1
	_, _, _ = unix.Syscall(unix.SYS_MEMBARRIER, membarrierGlobal, 0, 0) // there is no other way to wait
}
