package ddp

import (
	"encoding/binary"

	"github.com/wv/wv/cm/internal/soft"
)

const (
	hasLength      = 0x80
	hasHeader      = 0x40
	hasReadRequest = 0x20
)

// Terminate returns the segment that reports f. It quotes the headers of culprit,
// the segment at fault, as far as they are there.
func Terminate(f soft.Fault, culprit []byte) []byte {
	b := make([]byte, UntaggedSize+4, 2*UntaggedSize+6+ReadRequestSize)
	Header{Op: OpTerminate, Last: true, MSN: 1}.Put(b)
	binary.BigEndian.PutUint16(b[UntaggedSize:], uint16(f))
	if len(culprit) < TaggedSize {
		return b
	}
	quoted, flags := UntaggedSize, byte(hasLength|hasHeader)
	if culprit[0]&flagTagged != 0 {
		quoted = TaggedSize
	} else if Opcode(culprit[1]&0x0f) == OpReadRequest && len(culprit) >= UntaggedSize+ReadRequestSize {
		quoted, flags = UntaggedSize+ReadRequestSize, flags|hasReadRequest
	}
	if len(culprit) < quoted {
		return b
	}
	b[UntaggedSize+2] = flags
	b = binary.BigEndian.AppendUint16(b, uint16(len(culprit)))
	return append(b, culprit[:quoted]...)
}

// parseTerminate returns the fault that a Terminate's payload reports.
func parseTerminate(payload []byte) soft.Fault {
	if len(payload) < 3 {
		return soft.BadLength
	}
	kind := payload[0]
	if payload[2]&0x07 != 0 { // siw on little-endian hosts reverses its bit-fields
		kind = kind<<4 | kind>>4
	}
	return soft.Fault(kind)<<8 | soft.Fault(payload[1])
}
