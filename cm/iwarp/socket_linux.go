package iwarp

import (
	"cmp"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"github.com/wv/wv/cm/internal/sock"
	"golang.org/x/sys/unix"
)

// socket writes batches with sendmsg, which unlike package net can decline to wait, and
// can keep TCP from merging one write into the next (MSG_EOR).
type socket struct {
	raw syscall.RawConn
	// A call that never waits need not tell the scheduler, which would hand a busy processor
	// to another thread. With only one, though, the two sides then wake each other far more slowly.
	scheduled bool

	mu sync.Mutex // held while the batch's parts are being written, which never waits

	// The arguments and results of the calls below, which are bound once so that they
	// allocate nothing.
	batch     *batch
	wait      bool
	err       error
	size      int
	onSend    func(fd uintptr) bool
	onAskSize func(fd uintptr)
}

func (s *socket) init(tcp stream) {
	s.raw, _ = tcp.SyscallConn() // fails only for a nil connection
	sock.Control(tcp, func(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) })
	s.scheduled, s.onSend = runtime.GOMAXPROCS(0) == 1, s.sendmsg
	s.onAskSize = func(fd uintptr) { s.size, _ = unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG) }
}

// mss returns TCP's segment size, or 0 if the socket has failed.
func (s *socket) mss() int {
	_ = s.raw.Control(s.onAskSize)
	return s.size
}

// send writes b's parts, and leaves there what is left of them. Without an error, something
// is left only if wait is false.
func (s *socket) send(b *batch, wait bool) error {
	s.batch, s.wait, s.err = b, wait, nil
	err := s.raw.Write(s.onSend)
	s.batch = nil
	return cmp.Or(err, s.err)
}

// recallable is true, since a batch that waits for room leaves socket.mu free.
const recallable = true

type vector [maxParts]unix.Iovec

func (s *socket) sendmsg(fd uintptr) (done bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sock.PublishToRaceDetector()
	b, flags := s.batch, uintptr(unix.MSG_NOSIGNAL)
	if b.aligned {
		flags |= unix.MSG_EOR
	}
	if b.corked {
		flags |= unix.MSG_MORE
	}
	for len(b.parts) > 0 {
		n, errno := b.sendOnce(fd, flags, s.scheduled)
		switch errno {
		case 0:
			b.advance(int(n))
		case unix.EINTR:
		case unix.EAGAIN:
			return !s.wait
		default:
			s.err = os.NewSyscallError("sendmsg", errno)
			return true
		}
	}
	return true
}

func (b *batch) sendOnce(fd, flags uintptr, scheduled bool) (n uintptr, errno unix.Errno) {
	if only := b.parts[0]; len(b.parts) == 1 { // which spares the kernel two copies of headers
		if scheduled {
			n, _, errno = unix.Syscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&only[0])), uintptr(len(only)), flags, 0, 0)
		} else {
			n, _, errno = unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&only[0])), uintptr(len(only)), flags, 0, 0)
		}
		return n, errno
	}
	vector := b.vector[:len(b.parts)]
	defer clear(vector)
	for i, part := range b.parts {
		vector[i].Base = &part[0]
		vector[i].SetLen(len(part))
	}
	msg := unix.Msghdr{Iov: &vector[0]}
	msg.SetIovlen(len(vector))
	// This one may take long, and touches a user's pages.
	n, _, errno = unix.Syscall(unix.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&msg)), flags)
	return n, errno
}

func (b *batch) advance(n int) {
	for len(b.parts) > 0 && n >= len(b.parts[0]) {
		n -= len(b.parts[0])
		b.parts = b.parts[1:]
	}
	if n > 0 {
		b.parts[0] = b.parts[0][n:]
	}
}

// writeNow writes as much of b as the socket takes at once. If a FIN follows, it lets
// that share the packet.
func writeNow(tcp stream, b []byte, finFollows bool) (n int, err error) {
	flags := unix.MSG_NOSIGNAL
	if finFollows {
		flags |= unix.MSG_MORE
	}
	sock.PublishToRaceDetector()
	sock.Control(tcp, func(fd int) { n, err = unix.SendmsgN(fd, b, nil, nil, flags) })
	if err == unix.EAGAIN || err == unix.EINTR {
		return 0, nil
	}
	return n, err
}

// unacknowledged returns how many bytes the peer has yet to acknowledge, with one for a
// FIN, and whether it never will.
func unacknowledged(tcp stream, _ bool) (n int, closed bool) {
	info, n := sock.Info(tcp)
	return n, info.State == unix.BPF_TCP_CLOSE
}

// peerHasClosed reports whether a FIN or reset has come, even behind unread data.
func peerHasClosed(tcp stream, _ bool) bool {
	info, _ := sock.Info(tcp)
	return info.State != unix.BPF_TCP_ESTABLISHED
}

// unreadBytes returns how much input the socket holds.
func unreadBytes(tcp stream) (n int) {
	sock.Control(tcp, func(fd int) { n, _ = unix.IoctlGetInt(fd, unix.SIOCINQ) })
	return n
}

// appendUnread appends that input to b, and leaves it in the socket.
func appendUnread(b []byte, tcp stream) []byte {
	size := unreadBytes(tcp)
	if size == 0 {
		return b
	}
	b = slices.Grow(b, size)
	sock.Control(tcp, func(fd int) {
		n, _, _ := unix.Recvfrom(fd, b[len(b):][:size], unix.MSG_PEEK|unix.MSG_DONTWAIT)
		b = b[:len(b)+max(n, 0)]
	})
	return b
}

// delayACKs lets the handshake's acknowledgements ride on the frames that follow them,
// which saves four packets of ten. Accepted sockets inherit it from their listener.
func delayACKs(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0) }
