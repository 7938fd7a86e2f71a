//go:build !windows

package sock

import "syscall"

// The system's errors.
const (
	errRefused      = syscall.ECONNREFUSED
	ErrReset        = syscall.ECONNRESET
	ErrBrokenPipe   = syscall.EPIPE
	ErrInUse        = syscall.EADDRINUSE
	errTimedOut     = syscall.ETIMEDOUT
	errNoHost       = syscall.EHOSTUNREACH
	errNoNetwork    = syscall.ENETUNREACH
	ErrTooManyFiles = syscall.EMFILE
	ErrPairInUse    = syscall.EADDRNOTAVAIL // from connect, if both addresses are another socket's
)

// Descriptor is a socket as the system knows it.
type Descriptor = int

func newSocket(family int) (Descriptor, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(family, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fd)
	}
	return fd, err
}

func closeSocket(fd Descriptor) error { return syscall.Close(fd) }

// SetReusable says whether another socket may have the same port.
func SetReusable(fd Descriptor, on bool) {
	value := 0
	if on {
		value = 1
	}
	_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, value)
}
