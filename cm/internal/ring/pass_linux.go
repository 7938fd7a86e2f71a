package ring

import (
	"errors"
	"net"

	"github.com/wv/wv/cm/internal/link"
	"golang.org/x/sys/unix"
)

var errNoSegment = errors.New("the listener's segment did not arrive: this process may be out of descriptors")

// Send sends a short message, with the descriptors of segments.
func Send(socket *net.UnixConn, message []byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	_, _, err := socket.WriteMsgUnix(message, rights, nil)
	return err
}

// Join is the client's counterpart of Send. It receives the listener's message of that size, and attaches
// the segment that has come with it, unless check fails for the message.
func Join(socket *net.UnixConn, size int, check func(message []byte) error, local, remote net.Addr) (link.Wire, error) {
	message := make([]byte, size)
	fds, err := receive(socket, message)
	for _, fd := range fds {
		defer func() { _ = unix.Close(fd) }()
	}
	if err != nil {
		return nil, err
	}
	if err := check(message); err != nil {
		return nil, err
	}
	if len(fds) != 1 {
		return nil, errNoSegment
	}
	return Attach(socket, fds[0], Client, local, remote)
}

// receive fills message, and returns the descriptors that came, which the caller closes even after an error.
func receive(socket *net.UnixConn, message []byte) (fds []int, err error) {
	control := make([]byte, unix.CmsgSpace(4))
	n, controlLen, _, _, err := socket.ReadMsgUnix(message, control)
	if err != nil {
		return nil, link.ErrPeerGone
	}
	messages, _ := unix.ParseSocketControlMessage(control[:controlLen]) // the kernel wrote them
	for _, m := range messages {
		rights, _ := unix.ParseUnixRights(&m)
		fds = append(fds, rights...)
	}
	if n < len(message) {
		return fds, link.ErrPeerGone
	}
	return fds, nil
}
