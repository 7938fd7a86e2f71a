package shm

import (
	"io"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A byte on the link's socket wakes its goroutine. None of the system calls here can wait, so they
// bypass the scheduler, which would wake a further thread for each.

// maxUnread is how many wake-ups may stay in the socket, which has room for a few hundred. Each
// new one is noticed all the same, and reading them would wake the peer to say that it has room.
const maxUnread = 32

// sleeper is how a link's goroutine waits for signals.
type sleeper struct {
	link    *link
	onReady func(fd uintptr) bool // bound once
	asleep  bool
	unread  int
	err     error
}

func newSleeper(l *link) *sleeper {
	s := &sleeper{link: l}
	s.onReady = s.look
	return s
}

// sleep returns when the mailbox may have a signal, or else why the socket is of no more use.
func (s *sleeper) sleep() error {
	s.asleep = false
	if err := s.link.raw.Read(s.onReady); err != nil {
		return err
	}
	return s.err
}

// look is called before the goroutine sleeps, and again after each wake-up. It reports whether to stop.
func (s *sleeper) look(fd uintptr) (done bool) {
	if s.asleep {
		s.unread++
		return true
	}
	if s.unread >= maxUnread {
		var discarded [8 * maxUnread]byte
		_, _, _ = unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&discarded)), uintptr(len(discarded)))
		s.unread = 0
	}
	// The peer's end may have shared the last wake-up.
	watch, noWait := unix.PollFd{Fd: int32(fd), Events: unix.POLLRDHUP}, unix.Timespec{}
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&watch)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
	if watch.Revents != 0 {
		s.err = io.EOF
		return true
	}
	s.asleep = s.link.inbox.sleep()
	return !s.asleep
}

// sendWakeUp ignores failure, since the peer's goroutine notices a socket that is closed.
func sendWakeUp(fd uintptr) {
	var wakeUp byte
	_, _, _ = unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&wakeUp)), 1, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
}
