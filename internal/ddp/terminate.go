package ddp

import (
	"encoding/binary"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
)

// Fault is the reason in a Terminate message. In hex its digits read layer, error
// type and two for the code (RFC 5040 section 4.8, RFC 5041 section 7.2, RFC 5044
// section 8).
type Fault uint16

// The faults that wv reports.
const (
	OK Fault = 0 // never sent; on the wire it would be a local catastrophe

	BadMemory Fault = 0x000e // a local catastrophe may have any code, and this is EFAULT's

	ReadBadKey       Fault = 0x0100
	ReadOutOfBounds  Fault = 0x0101
	AccessDenied     Fault = 0x0102
	ReadWraps        Fault = 0x0104
	CannotInvalidate Fault = 0x0109
	BadRDMAPVersion  Fault = 0x0205
	BadOpcode        Fault = 0x0206
	TooManyReads     Fault = 0x0207
	BadLength        Fault = 0x02ff

	BadKey           Fault = 0x1100
	OutOfBounds      Fault = 0x1101
	Wraps            Fault = 0x1103
	BadTaggedVersion Fault = 0x1104

	BadQueue           Fault = 0x1201
	NoReceive          Fault = 0x1202
	BadMSN             Fault = 0x1203
	BadOffset          Fault = 0x1204
	TooLong            Fault = 0x1205
	BadUntaggedVersion Fault = 0x1206

	BadCRC          Fault = 0x2002
	ReadDepthTooLow Fault = 0x2006
)

var faultText = map[Fault]string{
	ReadBadKey:         "unknown key",
	ReadOutOfBounds:    "range outside the region",
	AccessDenied:       "the region lacks that right",
	ReadWraps:          "address plus length overflows",
	CannotInvalidate:   "key cannot be invalidated",
	BadRDMAPVersion:    "bad RDMAP version",
	BadOpcode:          "bad opcode",
	TooManyReads:       "too many reads outstanding",
	BadLength:          "bad segment length",
	BadKey:             "unknown key",
	OutOfBounds:        "range outside the region",
	Wraps:              "address plus length overflows",
	BadTaggedVersion:   "bad DDP version",
	BadQueue:           "bad queue number",
	BadMSN:             "bad message sequence number",
	BadOffset:          "bad message offset",
	BadUntaggedVersion: "bad DDP version",
	BadCRC:             "bad CRC",
	ReadDepthTooLow:    "read depth too low",
}

// Err returns the error that users see for f.
func (f Fault) Err() error {
	kind := cm.ErrProtocol
	switch {
	case f == NoReceive:
		return cm.ErrNoReceive
	case f == BadMemory:
		return guard.ErrFault
	case f == TooLong:
		return cm.ErrTooLong
	case f>>8 == ReadBadKey>>8, f>>8 == BadKey>>8 && f != BadTaggedVersion:
		kind = cm.ErrAccess
	}
	if text, ok := faultText[f]; ok {
		return fmt.Errorf("%w: %s", kind, text)
	}
	return fmt.Errorf("%w: layer %d, type %d, code %#02x", kind, f>>12, f>>8&0xf, f&0xff)
}

const (
	hasLength      = 0x80
	hasHeader      = 0x40
	hasReadRequest = 0x20
)

// Terminate returns the segment that reports f. It quotes the headers of culprit,
// the segment at fault, as far as they are there.
func Terminate(f Fault, culprit []byte) []byte {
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

// ParseTerminate returns the error that a Terminate's payload reports.
func ParseTerminate(payload []byte) error {
	f := BadLength
	if len(payload) >= 3 {
		kind := payload[0]
		if payload[2]&0x07 != 0 { // siw on little-endian hosts reverses its bit-fields
			kind = kind<<4 | kind>>4
		}
		f = Fault(kind)<<8 | Fault(payload[1])
	}
	return fmt.Errorf("terminated by the peer: %w", f.Err())
}
