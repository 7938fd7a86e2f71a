package auto

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm/internal/sock"
)

// How much must arrive to wake the link's goroutine while a waiter polls. More than the first makes the
// kernel enlarge the socket's buffer, so the second is for a link that has had that much at once.
const polledLowWater, bulkLowWater = 32 << 10, 1 << 20

// rawSocket makes its own system calls, on any goroutine. They never wait, so they need not tell the
// scheduler, which would hand a busy processor to another thread.
type rawSocket struct {
	raw      syscall.RawConn
	fd       uintptr // valid until the wire's Close
	lowWater int32
	bulk     atomic.Bool

	blocked atomic.Bool
	await   chan struct{} // has watch wait for room
}

func newSocket(tcp *net.TCPConn) socket {
	s := &rawSocket{lowWater: 1, await: make(chan struct{}, 1)}
	s.raw, _ = tcp.SyscallConn() // fails only for a nil connection
	sock.Control(tcp, func(fd int) { s.fd = uintptr(fd) })
	return s
}

func (s *rawSocket) read(b []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, s.fd, uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), 0, 0, 0)
	switch {
	case errno == unix.EAGAIN:
		return 0, nil
	case errno != 0:
		return 0, os.NewSyscallError("read", errno)
	case n == 0:
		return 0, io.EOF
	}
	if n >= polledLowWater {
		s.bulk.Store(true)
	}
	sock.AcquireForRaceDetector(int(s.fd))
	return int(n), nil
}

func (s *rawSocket) full() bool { return s.blocked.Load() }

func (s *rawSocket) write(parts [][]byte) (int, error) {
	sock.PublishToRaceDetector()
	if len(parts) > 1 {
		return s.gather(parts)
	}
	b := parts[0]
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, s.fd, uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), unix.MSG_NOSIGNAL, 0, 0)
	return s.wrote(int(n), len(b), errno)
}

func (s *rawSocket) gather(parts [][]byte) (int, error) {
	vector, size := make([]unix.Iovec, 0, 16), 0
	for _, part := range parts {
		v := unix.Iovec{Base: unsafe.SliceData(part)}
		v.SetLen(len(part))
		vector, size = append(vector, v), size+len(part)
	}
	msg := unix.Msghdr{Iov: &vector[0]}
	msg.SetIovlen(len(vector))
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, s.fd, uintptr(unsafe.Pointer(&msg)), unix.MSG_NOSIGNAL)
	return s.wrote(int(n), size, errno)
}

// wrote follows a system call that was to write size bytes.
func (s *rawSocket) wrote(n, size int, errno unix.Errno) (int, error) {
	switch {
	case errno == unix.EAGAIN:
		n = 0
	case errno != 0:
		return 0, os.NewSyscallError("write", errno)
	}
	if n < size {
		s.blocked.Store(true)
		s.await <- struct{}{} // No write comes while it is blocked, so there is room for this.
	}
	return n, nil
}

func (s *rawSocket) disarm() {
	if s.bulk.Load() {
		s.setLowWater(bulkLowWater)
	} else {
		s.setLowWater(polledLowWater)
	}
}

// arm relies on the kernel's announcing what has arrived already when the low-water mark falls.
func (s *rawSocket) arm() (pending bool) {
	s.setLowWater(1)
	return false
}

func (s *rawSocket) setLowWater(lowWater int32) {
	if lowWater == s.lowWater {
		return
	}
	s.lowWater = lowWater
	_, _, _ = unix.RawSyscall6(unix.SYS_SETSOCKOPT, s.fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, uintptr(unsafe.Pointer(&lowWater)), 4, 0)
}

func (s *rawSocket) watch(ctx context.Context, ready func()) {
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for {
			select {
			case <-s.await:
			case <-ctx.Done():
				return
			}
			_ = s.raw.Write(hasRoom)
			s.blocked.Store(false)
			ready()
		}
	})
	_ = s.raw.Read(func(uintptr) (done bool) {
		ready()
		return false
	})
}

func hasRoom(fd uintptr) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 0)
	return n != 0
}
