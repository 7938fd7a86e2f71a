//go:build !linux

package auto

import "net"

func newSocket(tcp *net.TCPConn) socket { return newPump(tcp) }
