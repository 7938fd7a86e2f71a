package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
)

// welcome is the one message on a link's socket, from the listener. If it admits the
// client, the segment's descriptor comes with it. Every later byte, either way, is a
// wake-up.
type welcome struct {
	verdict verdict
	slabs   int
	ip      netip.Addr // the listener's
}

// Every version's welcome starts with the magic and two bytes of version.
const (
	magic       = "wv-shm"
	prefixSize  = len(magic) + 2
	welcomeSize = prefixSize + 1 + 4 + 16
)

type verdict uint8

const (
	admitted verdict = iota
	wrongUser
	tooManyClients
	noResources
	closing
	unknownUser
)

func (v verdict) err() error {
	switch v {
	case admitted:
		return nil
	case wrongUser:
		return fmt.Errorf("%w: %w: the listener's Driver.AllowUsers lacks user %d", cm.ErrRefused, os.ErrPermission, os.Geteuid())
	case unknownUser:
		return fmt.Errorf("%w: %w: the listener's user namespace hides which user this is", cm.ErrRefused, os.ErrPermission)
	case tooManyClients:
		return fmt.Errorf("%w: the listener has reached its Driver.MaxClients", cm.ErrRefused)
	case noResources:
		return fmt.Errorf("%w: the listener is out of memory or descriptors", cm.ErrRefused)
	default:
		return cmerr.ErrNoListener
	}
}

func (w welcome) marshal() []byte {
	b := binary.BigEndian.AppendUint16([]byte(magic), version)
	b = binary.BigEndian.AppendUint32(append(b, byte(w.verdict)), uint32(w.slabs))
	ip := w.ip.As16()
	return append(b, ip[:]...)
}

// send does not block: the welcome is the first thing in the socket's buffer.
func (w welcome) send(socket *net.UnixConn, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	_, _, err := socket.WriteMsgUnix(w.marshal(), rights, nil)
	return err
}

func parseWelcome(b []byte) (welcome, error) {
	if len(b) < prefixSize || string(b[:len(magic)]) != magic {
		return welcome{}, fmt.Errorf("%w: the listener is not wv's shm transport", cm.ErrProtocol)
	}
	if v := binary.BigEndian.Uint16(b[len(magic):]); v != version {
		return welcome{}, fmt.Errorf("%w: the listener has shm version %d, and this side has version %d", cm.ErrProtocol, v, version)
	}
	if len(b) < welcomeSize {
		return welcome{}, fmt.Errorf("%w: the listener's welcome is cut short", cm.ErrProtocol)
	}
	b = b[prefixSize:]
	if err := verdict(b[0]).err(); err != nil {
		return welcome{}, err
	}
	slabs := binary.BigEndian.Uint32(b[1:])
	if slabs == 0 || slabs > maxSlabs {
		return welcome{}, fmt.Errorf("%w: the listener offers %d slabs", cm.ErrProtocol, slabs)
	}
	return welcome{slabs: int(slabs), ip: parseIP(b[5:])}, nil
}

func parseIP(b []byte) netip.Addr { return netip.AddrFrom16([16]byte(b)).Unmap() }

// receiveWelcome also returns the descriptors that came, which the caller closes even
// after an error.
func receiveWelcome(socket *net.UnixConn) (w welcome, fds []int, err error) {
	b, control := make([]byte, welcomeSize), make([]byte, unix.CmsgSpace(4))
	n, controlLen, _, _, err := socket.ReadMsgUnix(b, control)
	if err != nil {
		return w, nil, errPeerGone
	}
	messages, _ := unix.ParseSocketControlMessage(control[:controlLen]) // the kernel wrote them
	for _, m := range messages {
		rights, _ := unix.ParseUnixRights(&m)
		fds = append(fds, rights...)
	}
	w, err = parseWelcome(b[:n])
	if err == nil && len(fds) != 1 {
		err = errors.New("the listener's segment did not arrive: this process may be out of descriptors")
	}
	return w, fds, err
}
