package cmwire

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
)

// A hello is the private data of a link's own handshake. The magic, the role and the version
// keep their places in every version. What follows them depends on the role:
//
//	roleRequest  four bytes of feature bits, of which unknown ones are ignored, and a token or none
//	roleAccept   the same
//	roleRefusal  a reason, as text
//
// The role keeps a plain server that echoes private data from passing for a listener.
const (
	magic     = "wv mux"
	version   = 2
	helloSize = len(magic) + 2
	// maxHello is the private data that every transport carries.
	maxHello = 56
	// MaxToken is what that leaves for [Carrier.Attach].
	MaxToken = maxHello - helloSize - 4

	roleRequest = '?'
	roleAccept  = '+'
	roleRefusal = '-'

	// featureEarly says that its sender's transport holds early messages, and so needs no credit for them.
	featureEarly = 1
	// featureDirect says that its sender's transport is a device, and that it knows the frames of direct transfers.
	featureDirect = 2
)

// plainClientText is what a client that does not use mux finds in its *cm.RejectError.
const plainClientText = "this is a mux listener: connect through mux.Driver"

var errPlainServer = fmt.Errorf("%w: the server is no mux listener: use mux.Driver on both sides, or on neither", cm.ErrProtocol)

var errPlainClient = fmt.Errorf("%w: the client does not use mux.Driver, or has another version of it", cm.ErrProtocol)

type hello struct {
	role, version byte
	rest          []byte
}

// features returns 0 if the hello is cut short.
func (h hello) features() uint32 {
	if len(h.rest) < 4 {
		return 0
	}
	return binary.BigEndian.Uint32(h.rest)
}

func (h hello) token() []byte { return h.rest[min(len(h.rest), 4):] }

// ownFeatures takes a transport that holds early messages for one in software, whose Reads and Writes copy too.
func ownFeatures(limits *cm.Limits) uint32 {
	if limits.EarlyMessages {
		return featureEarly
	}
	return featureDirect
}

func marshalFeatures(role byte, limits *cm.Limits, token []byte) []byte {
	return marshalHello(role, append(binary.BigEndian.AppendUint32(nil, ownFeatures(limits)), token...))
}

func marshalHello(role byte, rest []byte) []byte {
	b := append(append([]byte(magic), role, version), rest...)
	return b[:min(len(b), maxHello)]
}

// parseHello returns the zero value for other private data.
func parseHello(data []byte) hello {
	if len(data) < helloSize || !bytes.HasPrefix(data, []byte(magic)) {
		return hello{}
	}
	return hello{role: data[len(magic)], version: data[len(magic)+1], rest: data[helloSize:]}
}

// checkRequest returns the data with which to reject a link, or nil.
func checkRequest(data []byte) (rejection []byte) {
	switch h := parseHello(data); {
	case h.role != roleRequest:
		return []byte(plainClientText)
	case h.version != version:
		return marshalHello(roleRefusal, nil)
	}
	return nil
}

// parseAnswer returns the listener's features, given the data of its Accept or Reject.
func parseAnswer(data []byte) (features uint32, err error) {
	switch h := parseHello(data); {
	case h.role != roleAccept && h.role != roleRefusal:
		return 0, errPlainServer
	case h.version != version:
		return 0, fmt.Errorf("%w: the listener has version %d of mux's protocol, and this side has version %d", cm.ErrProtocol, h.version, version)
	case h.role == roleRefusal:
		return 0, link.Declined(string(bytes.TrimRight(h.rest, "\x00")))
	default:
		return h.features(), nil
	}
}
