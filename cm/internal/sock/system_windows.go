package sock

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// The system's errors.
const (
	errRefused      = windows.WSAECONNREFUSED
	ErrReset        = windows.WSAECONNRESET
	ErrBrokenPipe   = windows.WSAECONNABORTED
	ErrInUse        = windows.WSAEADDRINUSE
	errTimedOut     = windows.WSAETIMEDOUT
	errNoHost       = windows.WSAEHOSTUNREACH
	errNoNetwork    = windows.WSAENETUNREACH
	ErrTooManyFiles = windows.WSAEMFILE
	ErrPairInUse    = windows.WSAEADDRINUSE
)

// Descriptor is a socket as the system knows it.
type Descriptor = syscall.Handle

func newSocket(family int) (Descriptor, error) {
	fd, err := windows.WSASocket(int32(family), windows.SOCK_STREAM, 0, nil, 0, windows.WSA_FLAG_NO_HANDLE_INHERIT)
	return Descriptor(fd), err
}

func closeSocket(fd Descriptor) error { return syscall.Closesocket(fd) }

// SetReusable does nothing: here the option would take a port from a live socket.
func SetReusable(Descriptor, bool) {}
