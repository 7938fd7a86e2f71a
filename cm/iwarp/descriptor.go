package iwarp

import (
	"errors"
	"syscall"

	"github.com/wv/wv/cm/internal/sock"
)

// setAbortive makes the socket's closing reset the peer. Accepted sockets inherit that
// from their listener.
func setAbortive(fd sock.Descriptor) {
	_ = syscall.SetsockoptLinger(fd, syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1})
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, sock.ErrTooManyFiles) || errors.Is(err, syscall.ENFILE)
}

// withDescriptor calls open again for as long as a lingering connection has to make way
// for it, and can. The caller holds no connection's lock.
func (t *transport) withDescriptor(open func() error) error {
	for {
		err := open()
		if !outOfDescriptors(err) {
			return err
		}
		if made := t.MakeWay(); !made {
			return err
		}
	}
}
