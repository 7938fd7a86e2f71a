//go:build !linux

package sock

import (
	"syscall"
	"time"
)

// Inspect leaves a busy connection's vanished peer to the system's own timeout.
func Inspect(syscall.Conn) State { return State{} }

// CapBackoff does nothing here.
func CapBackoff(syscall.Conn, time.Duration) {}

// Unacknowledged cannot tell, and returns -1.
func Unacknowledged(syscall.Conn) int { return -1 }
