package iwarp

import (
	"syscall"

	"golang.org/x/sys/windows"
)

const (
	errRefused      = windows.WSAECONNREFUSED
	errReset        = windows.WSAECONNRESET
	errBrokenPipe   = windows.WSAECONNABORTED
	errInUse        = windows.WSAEADDRINUSE
	errTimedOut     = windows.WSAETIMEDOUT
	errNoHost       = windows.WSAEHOSTUNREACH
	errNoNetwork    = windows.WSAENETUNREACH
	errTooManyFiles = windows.WSAEMFILE
	errPairInUse    = windows.WSAEADDRINUSE
)

type descriptor = syscall.Handle

func newSocket(family int) (descriptor, error) {
	fd, err := windows.WSASocket(int32(family), windows.SOCK_STREAM, 0, nil, 0, windows.WSA_FLAG_NO_HANDLE_INHERIT)
	return descriptor(fd), err
}

func closeSocket(fd descriptor) error { return syscall.Closesocket(fd) }

// setReusable does nothing: here the option would take a port from a live socket.
func setReusable(descriptor, bool) {}
