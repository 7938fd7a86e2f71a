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

// RFC 5040 has this fault among the errors of operation as well as those of protection.
const cannotInvalidateOperation soft.Fault = 0x0209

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
	// siw on little-endian hosts reverses its bit-fields. Its flags show that, and where it sets none,
	// so does a number that the RFCs don't have.
	f := soft.Fault(binary.BigEndian.Uint16(payload))
	reversed := f&0x0f00<<4 | f&0xf000>>4 | f&0xff
	if payload[2]&0x07 != 0 || reversed == soft.BadCRC || reversed == soft.BadUntaggedVersion {
		f = reversed
	}
	if f == cannotInvalidateOperation {
		return soft.CannotInvalidate
	}
	return f
}

// Disambiguate tells apart two faults that siw sends with no flag, and each with the other's number.
// Only an initiator finds the read depth too low, and it says so in answer to the Reply, when
// it has seen no opcode yet.
func Disambiguate(f soft.Fault, answersReply bool) soft.Fault {
	switch {
	case f == soft.BadOpcode && answersReply:
		return soft.ReadDepthTooLow
	case f == soft.ReadDepthTooLow && !answersReply:
		return soft.BadOpcode
	}
	return f
}
