//go:build rdma && linux && cgo

package rdmacm

// This file makes up for what siw, the kernel's software iWARP, does unlike a NIC.
// The table in quirks.go turns each part on.

import (
	"errors"
	"net/netip"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
)

const (
	// siwReplyGap is how long the passive side waits for the active side to send
	// first. siw fails a connection if data is queued right behind the reply.
	siwReplyGap = 100 * time.Millisecond

	// Data that reaches the passive side just after its reply lies unread until more
	// comes. So until that side is heard from, empty Writes follow at doubling intervals.
	siwFirstNudge = 20 * time.Millisecond
	siwLastNudge  = time.Second
)

// siwState is guarded by id.mu. Other devices use only its timer.
type siwState struct {
	holdUntil time.Time     // nothing is sent before this
	nudge     time.Duration // the next interval, or 0 for no more
	timer     *time.Timer
}

func (s *siwState) start(passive bool) {
	if passive {
		s.holdUntil = time.Now().Add(siwReplyGap)
	} else {
		s.nudge = siwFirstNudge
	}
}

// heard notes that data has come, so the peer's handshake is over.
func (s *siwState) heard() { s.holdUntil, s.nudge = time.Time{}, 0 }

func (s *siwState) stop() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// maySend reports whether the send queue may be posted now. It needs id.mu.
func (id *id) maySend() bool {
	s := &id.siw
	id.mailbox.lookForKey()
	if id.mailbox.awaitsKey() {
		id.wake(keyPoll, func() {})
		return false
	}
	if id.mailbox.paired() { // on the passive side, the key is the first data
		s.holdUntil = time.Time{}
	}
	if !s.holdUntil.IsZero() {
		if wait := time.Until(s.holdUntil); wait > 0 {
			id.wake(wait, func() {})
			return false
		}
		s.holdUntil = time.Time{}
	}
	if s.nudge > 0 && s.nudge < siwLastNudge {
		id.wake(s.nudge, func() {
			s.nudge *= 2
			if s.nudge > 0 {
				id.own.Push(transfer{work: work{kind: cm.OpWrite}})
			}
		})
	}
	return true
}

// awaitsReads reports whether siw must not be given x until an earlier Read has finished. It needs id.mu.
//
// While siw holds a Read beyond its depth it answers none of the peer's, so two ends that both
// did so would wait for ever. And it checks a Read only as it answers, by when it may have
// placed what came behind. IBV_SEND_FENCE won't do for that, since it stops the answers too.
func (id *id) awaitsReads(x *transfer) bool {
	if x.kind == cm.OpRead || x.role == asFence {
		return id.sends.reads+id.sends.fences+id.own.fences >= min(id.reads.out, maxReads)
	}
	return x.op != nil && id.sends.reads > 0
}

// wake calls f and advance after a while, with id.mu held, unless a timer is running.
func (id *id) wake(after time.Duration, f func()) {
	if id.siw.timer != nil {
		return
	}
	id.siw.timer = time.AfterFunc(after, func() {
		id.mu.Lock()
		defer id.mu.Unlock()
		id.siw.timer = nil
		if id.phase == connected {
			f()
			id.advance()
		}
	})
}

// bindFreeTCPPort lets TCP pick the port. siw uses the kernel's TCP sockets, but the
// connection manager would pick one without asking whether TCP has it in use.
func (t *transport) bindFreeTCPPort(id cmID, ip netip.Addr) error {
	for range 8 {
		if err := t.bindPort(id, netip.AddrPortFrom(ip, freeTCPPort(ip.Is4()))); !errors.Is(err, unix.EADDRINUSE) {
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
	defer unix.Close(fd)
	if unix.Bind(fd, addr) == nil {
		addr, _ = unix.Getsockname(fd)
		// A child process that is being started keeps the socket for a moment, and siw must get past it.
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	switch addr := addr.(type) {
	case *unix.SockaddrInet4:
		return uint16(addr.Port)
	case *unix.SockaddrInet6:
		return uint16(addr.Port)
	}
	return 0
}

// The commands of membarrier.
const membarrierQuery, membarrierGlobal = 0, 1

// hasGracePeriods reports whether awaitSoftIRQs works. A kernel with nohz_full has no global barrier, and
// one with a single processor returns from it at once.
func hasGracePeriods() bool {
	commands, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, membarrierQuery, 0, 0)
	return errno == 0 && commands&membarrierGlobal != 0 && runtime.NumCPU() > 1
}

// awaitSoftIRQs waits for what a software device was doing in interrupt context, or was about
// to. A global barrier is an RCU grace period, whose own soft interrupt has the lowest priority.
func awaitSoftIRQs() {
	_, _, _ = unix.Syscall(unix.SYS_MEMBARRIER, membarrierGlobal, 0, 0) // there is no other way to wait
}
