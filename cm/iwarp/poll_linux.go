package iwarp

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/sock"
	"github.com/wv/wv/cm/internal/soft"
)

// How much must arrive to wake the reader while a waiter polls. More than the first makes the
// kernel enlarge the socket's buffer, so the second is for a connection that has had that much at once.
const polledLowWater, bulkLowWater = 32 << 10, 1 << 20

// sharedRead lets the reader and waiters that poll take turns at the socket. Neither ever
// waits in a read. It is guarded by conn.Mu.
type sharedRead struct {
	raw     syscall.RawConn
	onReady func(fd uintptr) bool // conn.onReadable, bound once
	fd      int                   // valid while the queue pair is open, and until the reader's rest
	bulk    bool                  // a raised low-water mark is bulkLowWater
	polled  bool                  // the low-water mark is raised
	missed  bool                  // the reader was woken while a waiter was reading
}

// read waits for input and consumes it, releasing c.Mu meanwhile.
func (c *conn) read() error {
	if !c.heard && (c.Phase != soft.Open || !c.QP.Streams() && len(c.in.data) == 0) {
		return c.plainRead()
	}
	if c.shared == nil {
		raw, _ := c.tcp.SyscallConn() // fails only for a nil connection
		c.shared = &sharedRead{raw: raw, onReady: c.onReadable}
		sock.Control(c.tcp, func(fd int) { c.shared.fd = fd })
	}
	s := c.shared
	c.Mu.Unlock()
	defer c.Mu.Lock()
	return s.raw.Read(s.onReady)
}

// onReadable returns false to have the reader sleep until more arrives.
func (c *conn) onReadable(uintptr) (done bool) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if c.reading {
		c.shared.missed = true
		return false
	}
	got, full := c.takeIn()
	// After a short read, another would only find an end that came with the data. A wv peer's
	// orderly end is in the data, and the clock's next tick finds its crash.
	return full || got && c.QP.Peer != soft.Marking || c.stalled || c.QP.Closed()
}

// Poller implements [cm.ID].
func (c *conn) Poller() cm.Poller { return c }

// Poll implements [cm.Poller].
func (c *conn) Poll() (progress bool) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if c.out != nil && !c.writing && c.writeErr == nil && c.QP.Pending() {
		c.react()
		progress = c.out.batch == nil
	}
	s := c.shared
	if s == nil || c.reading || c.stalled || c.QP.Closed() || progress && !s.polled {
		return progress
	}
	s.setPolled(true)
	var got, full bool
	for again := true; again && !c.reading; again = s.missed {
		s.missed = false
		got, full = c.takeIn()
		progress = progress || got
	}
	// The reader takes over to push back. And if a Rest came meanwhile, the wake-up for what is
	// still unread has been spent.
	if c.stalled || full && !s.polled {
		c.tickBy(past)
	}
	return progress
}

// Rest implements [cm.Poller].
func (c *conn) Rest() {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	c.rest()
}

// rest has the kernel wake the reader, also for what has arrived already.
func (c *conn) rest() {
	if c.shared != nil {
		c.shared.setPolled(false)
	}
}

func (s *sharedRead) setPolled(polled bool) {
	if s.polled == polled {
		return
	}
	s.polled = polled
	s.setLowWater()
}

func (s *sharedRead) setLowWater() {
	lowWater := 1
	if s.polled && s.bulk {
		lowWater = bulkLowWater
	} else if s.polled {
		lowWater = polledLowWater
	}
	_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, lowWater)
}

// takeIn reads once and acts on that. It reports whether anything came, and whether that
// filled the room. It releases c.Mu meanwhile.
func (c *conn) takeIn() (got, full bool) {
	if c.stalled || c.QP.Closed() {
		return false, false
	}
	if stalled := c.stallForBudget(); stalled {
		c.in.narrow()
		return false, false
	}
	var err error
	if target := c.target(); target != nil {
		full, err = c.readInPlace(target)
	} else {
		full, err = c.readToInbox()
	}
	switch {
	case err == nil:
		c.arrived()
		if c.clock.next.IsZero() {
			c.tickBy(time.Now().Add(watchInterval))
		}
	case err == syscall.EAGAIN: //nolint:errorlint // readv returns it bare
		c.in.narrow()
		return false, false
	case errors.Is(err, syscall.EFAULT):
		c.QP.Fail(soft.BadMemory)
	default:
		c.onReadError(err)
	}
	c.in.narrow()
	c.react()
	return true, full
}

// readInPlace keeps c.Mu, so that the transfer cannot end meanwhile.
func (c *conn) readInPlace(target []byte) (full bool, err error) {
	c.in.release()
	n, err := readv(c.shared.fd, target, c.in.small[:])
	placed := min(n, len(target))
	c.in.data = c.in.small[:n-placed]
	c.deliverPart(target[:placed])
	return len(c.in.data) == len(c.in.small), err
}

func (c *conn) readToInbox() (full bool, err error) {
	b := &c.in
	if b.bulk && len(b.data) == 0 {
		b.release() // so that no more than a header is read
	} else {
		b.widen()
	}
	fd, room := c.shared.fd, b.data[len(b.data):cap(b.data)]
	c.reading = true
	c.Mu.Unlock()
	n, err := readv(fd, room, nil)
	c.Mu.Lock()
	c.reading = false
	c.idle.Broadcast()
	b.data = b.data[:len(b.data)+n]
	if s := c.shared; n >= polledLowWater && !s.bulk {
		s.bulk = true
		s.setLowWater()
	}
	return n == len(room), err
}

// readv fills first and then second, and returns syscall.EAGAIN instead of waiting.
func readv(fd int, first, second []byte) (int, error) {
	var n uintptr
	var errno unix.Errno
	if second == nil {
		n, _, errno = unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&first[0])), uintptr(len(first)), 0, 0, 0)
	} else {
		vector := [...]unix.Iovec{{Base: &first[0]}, {Base: &second[0]}}
		vector[0].SetLen(len(first))
		vector[1].SetLen(len(second))
		n, _, errno = unix.RawSyscall(unix.SYS_READV, uintptr(fd), uintptr(unsafe.Pointer(&vector)), uintptr(len(vector)))
	}
	switch {
	case errno == unix.EAGAIN:
		return 0, syscall.EAGAIN
	case errno != 0:
		return 0, os.NewSyscallError("read", errno)
	case n == 0:
		return 0, io.EOF
	}
	sock.AcquireForRaceDetector(fd)
	return int(n), nil
}
