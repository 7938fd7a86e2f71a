package iwarp

import (
	"cmp"
	"errors"
	"io"
	"math"
	"os"
	"syscall"
)

// maxPolled bounds one Poll's read. With a receive posted no early message is held, so
// there is room for all that it can bring, and Poll never has to pause.
const maxPolled = 8 << 10

// sharedRead lets Poll use the inbox and the socket while the reader sleeps. The reader
// misses nothing: the netpoller wakes it for whatever Poll leaves unread.
type sharedRead struct {
	raw     syscall.RawConn
	onReady func(fd uintptr) bool // conn.tryRead, bound once
	err     error                 // tryRead's result

	// Guarded by conn.mu. Only the reader closes the socket, so fd is valid while it sleeps.
	asleep bool
	fd     int
	limit  int
}

// Read does not wait: it returns syscall.EAGAIN instead.
func (s *sharedRead) Read(b []byte) (int, error) {
	n, err := syscall.Read(s.fd, b[:min(len(b), s.limit)])
	switch {
	case err == syscall.EAGAIN:
		return 0, err
	case err != nil:
		return 0, os.NewSyscallError("read", err)
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

// read waits for input, releasing c.mu meanwhile.
func (c *conn) read() error {
	if !c.heard {
		return c.plainRead()
	}
	if c.shared == nil {
		raw, _ := c.tcp.SyscallConn() // fails only for a nil connection
		c.shared = &sharedRead{raw: raw, onReady: c.tryRead}
	}
	s := c.shared
	c.mu.Unlock()
	err := s.raw.Read(s.onReady)
	c.mu.Lock()
	s.asleep = false
	return cmp.Or(err, s.err)
}

func (c *conn) tryRead(fd uintptr) (done bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.shared
	s.asleep, s.fd, s.limit = false, int(fd), math.MaxInt
	c.mu.Unlock()
	s.err = c.in.read(s, false)
	c.mu.Lock()
	s.asleep = errors.Is(s.err, syscall.EAGAIN)
	return !s.asleep
}

// Poll implements [cm.Poller].
func (c *conn) Poll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.shared
	if s == nil || !s.asleep || !c.qp.Receiving() {
		return
	}
	s.limit = maxPolled
	switch err := c.in.read(s, false); {
	case err == nil:
		c.consume()
	case errors.Is(err, syscall.EAGAIN):
		return
	default:
		c.onReadError(err)
	}
	if len(c.in.data) == 0 {
		c.in.release()
	}
	c.react()
}
