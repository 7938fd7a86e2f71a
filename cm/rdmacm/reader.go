//go:build rdma && linux && cgo

package rdmacm

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// reader is a goroutine that sleeps in Go's netpoller until a descriptor has events.
type reader struct {
	file     *os.File // a duplicate: the library closes the original
	stopping atomic.Bool
	done     sync.WaitGroup
}

// read calls next, which handles one event, until it finds none, each time that fd
// becomes readable.
func (t *transport) read(fd int, next func() error) error {
	if err := unix.SetNonblock(fd, true); err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	r := &reader{file: os.NewFile(uintptr(duplicate), t.Name)}
	t.readers = append(t.readers, r)
	conn, err := r.file.SyscallConn()
	if err != nil {
		return err
	}
	r.done.Go(func() {
		var last error
		err := conn.Read(func(uintptr) (finished bool) {
			for last = nil; last == nil && !r.stopping.Load(); {
				last = next()
			}
			return !errors.Is(last, unix.EAGAIN)
		})
		switch {
		case r.stopping.Load():
		case err != nil || errors.Is(last, unix.EIO): // the kernel has taken the context away
			t.removed()
		default:
			t.fail(fmt.Errorf("%s has failed: %w", t.Name, last))
		}
	})
	return nil
}

func (r *reader) stop() {
	r.stopping.Store(true)
	_ = r.file.Close() // nothing was written
	r.done.Wait()
}
