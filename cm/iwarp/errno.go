//go:build !windows

package iwarp

import "syscall"

const (
	errRefused    = syscall.ECONNREFUSED
	errReset      = syscall.ECONNRESET
	errBrokenPipe = syscall.EPIPE
	errInUse      = syscall.EADDRINUSE
	errTimedOut   = syscall.ETIMEDOUT
	errNoHost     = syscall.EHOSTUNREACH
	errNoNetwork  = syscall.ENETUNREACH
)
