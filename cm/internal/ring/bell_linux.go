package ring

import (
	"context"
	"net"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/wv/wv/cm/internal/sock"
	"golang.org/x/sys/unix"
)

// maxUnread is how many wake-ups may stay in the socket, which has room for a few hundred. Each
// new one is noticed all the same, and reading them would wake the peer to say that it has room.
const maxUnread = 32

// bell wakes the peer with a byte on the link's socket. None of its system calls can wait, so they
// bypass the scheduler, which would wake a further thread for each.
type bell struct {
	socket *net.UnixConn
	fd     uintptr // valid until the socket is closed
	unread int
	gone   atomic.Bool
}

func (b *bell) attach(socket *net.UnixConn) {
	b.socket = socket
	sock.Control(socket, func(fd int) { b.fd = uintptr(fd) })
}

// ring ignores failure, since Watch notices a socket that is closed.
func (b *bell) ring() {
	var wakeUp byte
	_, _, _ = unix.RawSyscall6(unix.SYS_SENDTO, b.fd, uintptr(unsafe.Pointer(&wakeUp)), 1, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
}

// rung counts a wake-up that the peer has sent. The caller looks at the ring afterwards.
func (b *bell) rung() {
	b.unread++
	if b.unread >= maxUnread {
		var discarded [8 * maxUnread]byte
		_, _, _ = unix.RawSyscall(unix.SYS_READ, b.fd, uintptr(unsafe.Pointer(&discarded)), uintptr(len(discarded)))
		b.unread = 0
	}
}

// Watch implements [link.Wire].
func (b *bell) Watch(ctx context.Context, ready func()) {
	stop := context.AfterFunc(ctx, func() { _ = b.socket.SetReadDeadline(time.Unix(1, 0)) })
	defer stop()
	raw, _ := b.socket.SyscallConn() // fails only for a nil connection
	_ = raw.Read(func(fd uintptr) (done bool) {
		ready()
		// The peer's end may have shared the last wake-up.
		watch, noWait := unix.PollFd{Fd: int32(fd), Events: unix.POLLRDHUP}, unix.Timespec{}
		_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&watch)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
		b.gone.Store(watch.Revents != 0)
		return watch.Revents != 0
	})
	ready()
	<-ctx.Done()
}
