package iwarp

import (
	"cmp"
	"net"
	"os"
	"syscall"

	"github.com/wv/wv/cm/internal/sock"
	"golang.org/x/sys/unix"
)

func reusePort(raw syscall.RawConn) error {
	var failed error
	err := raw.Control(func(fd uintptr) { failed = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	return cmp.Or(err, os.NewSyscallError("setsockopt", failed))
}

func listens(tcp *net.TCPListener) bool {
	var on int
	sock.Control(tcp, func(fd int) { on, _ = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN) })
	return on != 0
}

// closeRefusing closes a socket that nobody else has, and then refuses the clients that were in
// its queue, which the kernel would only reset.
func closeRefusing(tcp *net.TCPListener) {
	var queued []int
	sock.Control(tcp, func(fd int) {
		for len(queued) < maxGreeting {
			client, _, err := unix.Accept4(fd, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
			if err != nil {
				return
			}
			queued = append(queued, client)
		}
	})
	_ = tcp.Close()
	for _, client := range queued {
		_ = unix.Send(client, refusal, unix.MSG_NOSIGNAL) // the client may have gone
		_ = unix.Close(client)
	}
}
