package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/internal/ring"
	"github.com/wv/wv/internal/cmerr"
)

// A link's socket starts with a welcome from the listener and a hello from the client, neither of which waits
// for the other. The listener then sends one byte of verdict, and if that admits the client, the segment's
// descriptor comes with it. Every later byte, either way, is a wake-up.
//
// Every version's welcome starts with the magic and two bytes of version. This one and the hello end
// with feature bits. There are none yet, and unknown ones are ignored.
const (
	magic        = "wv-shm"
	prefixSize   = len(magic) + 2
	version      = 4
	featuresSize = 4
	welcomeSize  = prefixSize + featuresSize
	helloSize    = 16 + 16 + featuresSize
	verdictSize  = 1
)

func welcome() []byte {
	return append(binary.BigEndian.AppendUint16([]byte(magic), version), make([]byte, featuresSize)...)
}

func receiveWelcome(socket *net.UnixConn) error {
	b := make([]byte, welcomeSize)
	n, _ := io.ReadFull(socket, b)
	switch v := binary.BigEndian.Uint16(b[len(magic):]); {
	case n == 0:
		return link.ErrPeerGone
	case n < prefixSize || string(b[:len(magic)]) != magic:
		return fmt.Errorf("%w: the listener is not wv's shm transport", cm.ErrProtocol)
	case v != version:
		return fmt.Errorf("%w: the listener has shm version %d, and this side has version %d", cm.ErrProtocol, v, version)
	case n < welcomeSize:
		return fmt.Errorf("%w: the listener's welcome is cut short", cm.ErrProtocol)
	}
	return nil
}

type hello struct{ from, to netip.Addr }

func (h hello) marshal() []byte {
	from, to := h.from.As16(), h.to.As16()
	return slices.Concat(from[:], to[:], make([]byte, featuresSize))
}

func receiveHello(socket *net.UnixConn) (hello, error) {
	b := make([]byte, helloSize)
	if _, err := io.ReadFull(socket, b); err != nil {
		return hello{}, link.ErrPeerGone
	}
	return hello{parseIP(b), parseIP(b[16:])}, nil
}

func parseIP(b []byte) netip.Addr { return netip.AddrFrom16([16]byte(b)).Unmap() }

type verdict uint8

const (
	admitted verdict = iota
	wrongUser
	tooManyClients
	noResources
	noListener
	unknownUser
)

// verdictFor returns what to tell a client whose link fails with err.
func verdictFor(err error) verdict {
	_, full := errors.AsType[*link.FullError](err)
	switch {
	case full:
		return tooManyClients
	case errors.Is(err, errUnknownUser):
		return unknownUser
	case errors.Is(err, os.ErrPermission):
		return wrongUser
	case errors.Is(err, cmerr.ErrNoListener):
		return noListener
	}
	return noResources
}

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

// send does not block: only the welcome is in the socket's buffer.
func (v verdict) send(socket *net.UnixConn, fds ...int) error {
	return ring.Send(socket, []byte{byte(v)}, fds...)
}

func checkVerdict(b []byte) error { return verdict(b[0]).err() }
