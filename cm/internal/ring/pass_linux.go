package ring

import (
	"errors"
	"net"

	"github.com/wv/wv/cm/internal/link"
	"golang.org/x/sys/unix"
)

// ErrNoSegment is for a listener's message that should have had a descriptor with it.
var ErrNoSegment = errors.New("the listener's segment did not arrive: this process may be out of descriptors")

// Send sends a short message, with the descriptors of segments.
func Send(socket *net.UnixConn, message []byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	_, _, err := socket.WriteMsgUnix(message, rights, nil)
	return err
}

// Receive fills message, and returns the descriptors that came, which the caller closes even after an error.
func Receive(socket *net.UnixConn, message []byte) (fds []int, err error) {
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
