package iwarp

import "golang.org/x/sys/windows"

const (
	errRefused    = windows.WSAECONNREFUSED
	errReset      = windows.WSAECONNRESET
	errBrokenPipe = windows.WSAECONNABORTED
	errInUse      = windows.WSAEADDRINUSE
	errTimedOut   = windows.WSAETIMEDOUT
	errNoHost     = windows.WSAEHOSTUNREACH
	errNoNetwork  = windows.WSAENETUNREACH
)
