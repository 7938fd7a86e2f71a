package mux

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/wv/wv/cm"
)

// A hello is the private data of a link's own handshake. The magic, the role and the version
// keep their places in every version. What follows them depends on the role:
//
//	roleRequest  nothing
//	roleAccept   the listener's MaxConnections, in four bytes
//	roleRefusal  a reason, as text
//
// The role keeps a plain server that echoes private data from passing for a listener.
const (
	magic     = "wv mux"
	version   = 1
	helloSize = len(magic) + 2
	// maxHello is the private data that every transport carries.
	maxHello = 56

	roleRequest = '?'
	roleAccept  = '+'
	roleRefusal = '-'
)

// plainClientText is what a client that does not use mux finds in its *cm.RejectError.
const plainClientText = "this is a mux listener: connect through mux.Driver"

var errPlainServer = fmt.Errorf("%w: the server is no mux listener: use mux.Driver on both sides, or on neither", cm.ErrProtocol)

var errPlainClient = fmt.Errorf("%w: the client does not use mux.Driver, or has another version of it", cm.ErrProtocol)

type hello struct {
	role, version byte
	rest          []byte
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

// parseAnswer returns the listener's MaxConnections, given the data of its Accept or Reject.
func parseAnswer(data []byte) (maxConnections int, err error) {
	switch h := parseHello(data); {
	case h.role != roleAccept && h.role != roleRefusal:
		return 0, errPlainServer
	case h.version != version:
		return 0, fmt.Errorf("%w: the listener has version %d of mux's protocol, and this side has version %d", cm.ErrProtocol, h.version, version)
	case h.role == roleRefusal:
		return 0, fmt.Errorf("%w: the listener cannot set up a link: %+.64q", cm.ErrRefused, bytes.TrimRight(h.rest, "\x00"))
	case len(h.rest) < 4 || int32(binary.BigEndian.Uint32(h.rest)) <= 0:
		return 0, badInput("hello")
	default:
		return int(binary.BigEndian.Uint32(h.rest)), nil
	}
}
