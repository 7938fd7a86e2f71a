//go:build !linux

package iwarp

import (
	"errors"
	"fmt"
	"net"
	"syscall"
)

func reusePort(syscall.RawConn) error {
	return fmt.Errorf("%w: ReusePort needs Linux", errors.ErrUnsupported)
}

// listens cannot tell.
func listens(*net.TCPListener) bool { return true }

// closeRefusing leaves the clients in the socket's queue to the system, which resets them.
func closeRefusing(tcp *net.TCPListener) { _ = tcp.Close() }
