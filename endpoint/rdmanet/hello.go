package rdmanet

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
)

const (
	magic     = "wvnc"
	version   = 2
	helloSize = len(magic) + 4
)

type helloKind uint8

const (
	helloRequest helloKind = iota + 1
	helloAccept
	helloReject // by the application
	_
	helloFail    // by this package
	helloBare    // a request for the protocol without credits
	helloCredits // the listener's transport needs credits, so ask again
)

// hello is one side's part of the handshake.
type hello struct {
	kind helloKind
	data []byte
}

// marshal returns private data for a transport that carries limit bytes.
func (h hello) marshal(limit int) ([]byte, error) {
	if most := min(limit-helloSize, math.MaxUint16); len(h.data) > most {
		return nil, fmt.Errorf("%w: private data is %d bytes, and rdmanet carries at most %d here", cm.ErrLimit, len(h.data), most)
	}
	b := append([]byte(magic), version, byte(h.kind))
	b = binary.BigEndian.AppendUint16(b, uint16(len(h.data)))
	err := guard.Do(func() { b = append(b, h.data...) })
	return b, err
}

// params allow for credits and the end of the stream, which a peer that has closed does not need.
func params(hello []byte) cm.Params { return cm.Params{PrivateData: hello, AllowDiscard: true} }

// parseHello returns a hello whose data is part of b.
func parseHello(b []byte) (hello, error) {
	rest, ok := bytes.CutPrefix(b, []byte(magic))
	switch {
	case ok && len(rest) > 0 && rest[0] != version:
		return hello{}, fmt.Errorf("%w: it speaks rdmanet version %d, and this side version %d", ErrIncompatible, rest[0], version)
	case !ok || len(b) < helloSize:
		return hello{}, errNotRdmanet
	}
	kind, length, data := helloKind(rest[1]), int(binary.BigEndian.Uint16(rest[2:])), b[helloSize:]
	if kind < helloRequest || kind > helloCredits || length > len(data) {
		return hello{}, errNotRdmanet
	}
	return hello{kind, data[:length:length]}, nil
}

var errNotRdmanet = fmt.Errorf("%w: it does not speak rdmanet", ErrIncompatible)

// expectHello returns a hello of one of the given kinds.
func expectHello(b []byte, kinds ...helloKind) (hello, error) {
	h, err := parseHello(b)
	if err == nil && !slices.Contains(kinds, h.kind) {
		return hello{}, errNotRdmanet // such as a server that echoes the request
	}
	return h, err
}
