// Package ddp encodes the segments of DDP (RFC 5041) with the RDMAP (RFC 5040)
// fields inside them.
package ddp

import (
	"encoding/binary"

	"github.com/wv/wv/cm/internal/soft"
)

// Opcode is an RDMAP message type.
type Opcode uint8

// The opcodes of RFC 5040, section 4.2, and those that RFC 7306 adds.
const (
	OpWrite Opcode = iota
	OpReadRequest
	OpReadResponse
	OpSend
	OpSendInvalidate
	OpSendSolicited
	OpSendSolicitedInvalidate
	OpTerminate
	OpImmediate
	OpImmediateSolicited
	OpAtomicRequest
	OpAtomicResponse
)

// Sizes in bytes.
const (
	TaggedSize      = 14
	UntaggedSize    = 18
	ReadRequestSize = 28
)

const (
	flagTagged   = 0x80
	flagLast     = 0x40
	ddpVersion   = 1
	rdmapVersion = 1
)

// Tagged reports whether the opcode's segments name memory by key and address.
func (o Opcode) Tagged() bool { return o == OpWrite || o == OpReadResponse }

// queue returns the queue number of an untagged opcode.
func (o Opcode) queue() uint32 {
	switch o {
	case OpReadRequest, OpAtomicRequest:
		return 1
	case OpTerminate:
		return 2
	case OpAtomicResponse:
		return 3
	default:
		return 0
	}
}

// Header starts every segment.
type Header struct {
	Op   Opcode
	Last bool   // the message ends with this segment
	Key  uint32 // tagged: the STag; untagged: one to invalidate
	MSN  uint32 // untagged: the message's number in its queue, from 1
	// Offset is where the payload goes: the tagged offset or the message offset.
	Offset uint64
}

// Put writes h at the start of b and returns its length.
func (h Header) Put(b []byte) int {
	b[0], b[1] = ddpVersion, rdmapVersion<<6|byte(h.Op)
	if h.Last {
		b[0] |= flagLast
	}
	binary.BigEndian.PutUint32(b[2:], h.Key)
	if h.Op.Tagged() {
		b[0] |= flagTagged
		binary.BigEndian.PutUint64(b[6:], h.Offset)
		return TaggedSize
	}
	binary.BigEndian.PutUint32(b[6:], h.Op.queue())
	binary.BigEndian.PutUint32(b[10:], h.MSN)
	binary.BigEndian.PutUint32(b[14:], uint32(h.Offset))
	return UntaggedSize
}

// Parse splits a segment.
func Parse(b []byte) (h Header, payload []byte, fault soft.Fault) {
	if len(b) < TaggedSize {
		return h, nil, soft.BadLength
	}
	ddp, rdmap := b[0], b[1]
	tagged := ddp&flagTagged != 0
	h = Header{Op: Opcode(rdmap & 0x0f), Last: ddp&flagLast != 0, Key: binary.BigEndian.Uint32(b[2:])}
	switch {
	case ddp&3 != ddpVersion && tagged:
		return h, nil, soft.BadTaggedVersion
	case ddp&3 != ddpVersion:
		return h, nil, soft.BadUntaggedVersion
	case rdmap>>6 > rdmapVersion: // RFC 5040 admits version 0
		return h, nil, soft.BadRDMAPVersion
	case h.Op > OpAtomicResponse || h.Op.Tagged() != tagged:
		return h, nil, soft.BadOpcode
	case tagged:
		h.Offset = binary.BigEndian.Uint64(b[6:])
		return h, b[TaggedSize:], soft.OK
	case len(b) < UntaggedSize:
		return h, nil, soft.BadLength
	case binary.BigEndian.Uint32(b[6:]) != h.Op.queue():
		return h, nil, soft.BadQueue
	}
	h.MSN = binary.BigEndian.Uint32(b[10:])
	h.Offset = uint64(binary.BigEndian.Uint32(b[14:]))
	return h, b[UntaggedSize:], soft.OK
}

// ReadRequest is the payload of an OpReadRequest. The sink is the requester's buffer.
type ReadRequest struct {
	SinkKey, Size, SourceKey uint32
	SinkAddr, SourceAddr     uint64
}

// Put writes r at the start of b and returns its length.
func (r ReadRequest) Put(b []byte) int {
	binary.BigEndian.PutUint32(b, r.SinkKey)
	binary.BigEndian.PutUint64(b[4:], r.SinkAddr)
	binary.BigEndian.PutUint32(b[12:], r.Size)
	binary.BigEndian.PutUint32(b[16:], r.SourceKey)
	binary.BigEndian.PutUint64(b[20:], r.SourceAddr)
	return ReadRequestSize
}

// ParseReadRequest reads a payload of ReadRequestSize bytes.
func ParseReadRequest(b []byte) ReadRequest {
	return ReadRequest{
		SinkKey:    binary.BigEndian.Uint32(b),
		SinkAddr:   binary.BigEndian.Uint64(b[4:]),
		Size:       binary.BigEndian.Uint32(b[12:]),
		SourceKey:  binary.BigEndian.Uint32(b[16:]),
		SourceAddr: binary.BigEndian.Uint64(b[20:]),
	}
}
