package mux

import (
	"encoding/binary"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
)

// A message of a link starts with the number of messages that its sender has consumed, in eight
// bytes. Frames follow, each a header and then its payload. All is big-endian.
//
//	 0  kind          1  flags
//	 2  the fault of a Terminate, or the port of a request from a bound endpoint
//	 4  the payload's length
//	 8  the connection's number
//	16  key          20  the size of a Read
//	24  offset, or the bytes of a credit
//
// The client numbers its requests from 1, in the order in which it sends them. No number is
// used again, so a frame for a connection that has ended finds nobody, and is dropped.
const (
	messageHeader  = 8
	frameHeader    = 32
	maxPrivateData = 508

	flagLast        = 1 // the segment is its transfer's last
	flagStarved     = 2 // the segment has used up its sender's credit
	flagImmediate   = 4
	flagInvalidates = 8
	allFlags        = 15
)

// kind is a [soft.Kind], or one of those below.
type kind uint8

const (
	kindRequest kind = 16 + iota
	kindAccept
	kindReject
	// kindRefuse answers a request that no application has seen.
	kindRefuse
	// kindCredit lets the peer send more on one connection. See window.go.
	kindCredit
	// kindRetire tells the client that the listener has seen no request after the one with that
	// number, and never will.
	kindRetire
)

func (k kind) isSegment() bool { return k <= kind(soft.EndAsking) }

// maxPayload returns -1 for an unknown kind.
func (k kind) maxPayload() int {
	switch {
	case k.isSegment() && soft.Kind(k).HasPayload():
		return messageSize
	case k == kindRequest, k == kindAccept, k == kindReject:
		return maxPrivateData
	case k.isSegment(), k == kindRefuse, k == kindCredit, k == kindRetire:
		return 0
	}
	return -1
}

// frame uses the fields of a segment for the other kinds too.
type frame struct {
	kind    kind
	number  uint64
	port    uint16
	starved bool
	soft.Segment
}

func badInput(what string) error {
	return fmt.Errorf("%w: the peer sent a bad %s", cm.ErrProtocol, what)
}

// parse sets f to the first frame of b, whose bytes its payload shares, and returns the rest.
func (f *frame) parse(b []byte) (rest []byte, err error) {
	if len(b) < frameHeader {
		return nil, badInput("frame header")
	}
	k, length, rest := kind(b[0]), int64(binary.BigEndian.Uint32(b[4:])), b[frameHeader:]
	switch {
	case k.maxPayload() < 0 || b[1] > allFlags:
		return nil, badInput("frame kind")
	case length > int64(min(k.maxPayload(), len(rest))):
		return nil, badInput("frame length")
	}
	f.kind, f.number, f.port = k, binary.BigEndian.Uint64(b[8:]), binary.BigEndian.Uint16(b[2:])
	f.starved = b[1]&flagStarved != 0
	f.Segment = soft.Segment{
		Kind:        soft.Kind(k),
		Last:        b[1]&flagLast != 0,
		Immediate:   b[1]&flagImmediate != 0,
		Invalidates: b[1]&flagInvalidates != 0,
		Fault:       soft.Fault(f.port),
		Key:         binary.BigEndian.Uint32(b[16:]),
		Size:        binary.BigEndian.Uint32(b[20:]),
		Offset:      binary.BigEndian.Uint64(b[24:]),
		SinkKey:     soft.SinkKey,
		Payload:     rest[:length],
	}
	return rest[length:], nil
}

// message is a send buffer that is being filled.
type message struct {
	bytes []byte
	// finishing has the connections with a transfer that succeeds when the message has left.
	finishing []*conn
}

// room returns the place for the next frame's payload, which is empty if not even a header fits.
func (m *message) room() []byte {
	return m.bytes[min(len(m.bytes)+frameHeader, cap(m.bytes)):cap(m.bytes)]
}

// put adds a frame, for which there must be room. Its payload may be in place already.
func (m *message) put(f *frame) {
	if room := m.room(); len(f.Payload) > 0 && &room[0] != &f.Payload[0] {
		copy(room, f.Payload)
	}
	header := m.bytes[len(m.bytes):][:frameHeader]
	m.bytes = m.bytes[:len(m.bytes)+frameHeader+len(f.Payload)]
	header[0], header[1] = byte(f.kind), 0
	if f.Last {
		header[1] |= flagLast
	}
	if f.Immediate {
		header[1] |= flagImmediate
	}
	if f.Invalidates {
		header[1] |= flagInvalidates
	}
	if f.starved {
		header[1] |= flagStarved
	}
	binary.BigEndian.PutUint16(header[2:], f.port|uint16(f.Fault))
	binary.BigEndian.PutUint32(header[4:], uint32(len(f.Payload)))
	binary.BigEndian.PutUint64(header[8:], f.number)
	binary.BigEndian.PutUint32(header[16:], f.Key)
	binary.BigEndian.PutUint32(header[20:], f.Size)
	binary.BigEndian.PutUint64(header[24:], f.Offset)
}
