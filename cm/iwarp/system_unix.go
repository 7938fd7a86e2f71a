//go:build !windows

package iwarp

import "syscall"

const (
	errRefused      = syscall.ECONNREFUSED
	errReset        = syscall.ECONNRESET
	errBrokenPipe   = syscall.EPIPE
	errInUse        = syscall.EADDRINUSE
	errTimedOut     = syscall.ETIMEDOUT
	errNoHost       = syscall.EHOSTUNREACH
	errNoNetwork    = syscall.ENETUNREACH
	errTooManyFiles = syscall.EMFILE
	errPairInUse    = syscall.EADDRNOTAVAIL // from connect, if both addresses are another socket's
)

type descriptor = int

func newSocket(family int) (descriptor, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(family, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fd)
	}
	return fd, err
}

func closeSocket(fd descriptor) error { return syscall.Close(fd) }

func setReusable(fd descriptor, on bool) {
	value := 0
	if on {
		value = 1
	}
	_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, value)
}
