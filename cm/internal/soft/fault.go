package soft

import (
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/guard"
)

// Fault is the reason in a Terminate. The numbers are iWARP's: in hex their digits read layer,
// error type and two for the code (RFC 5040 section 4.8, RFC 5041 section 7.2, RFC 5044
// section 8).
type Fault uint16

// The faults that wv reports.
const (
	OK Fault = 0 // never sent; on the wire it would be a local catastrophe

	// A local catastrophe may have any code. These are those of EFAULT and ECANCELED.
	BadMemory Fault = 0x000e
	Aborted   Fault = 0x007d

	ReadBadKey       Fault = 0x0100
	ReadOutOfBounds  Fault = 0x0101
	AccessDenied     Fault = 0x0102
	ReadWraps        Fault = 0x0104
	CannotInvalidate Fault = 0x0109
	BadRDMAPVersion  Fault = 0x0205
	BadOpcode        Fault = 0x0206
	TooManyReads     Fault = 0x0207
	Unaligned        Fault = 0x0207 // RFC 7306 section 8.2 gives it the same code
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
	CannotInvalidate:   "the key to invalidate is no live grant of this connection",
	BadRDMAPVersion:    "bad RDMAP version",
	BadOpcode:          "bad opcode, as immediate data and atomics are to a stack without RFC 7306",
	TooManyReads:       "too many reads outstanding, or an atomic whose address is no multiple of 8",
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

var errAborted = cmerr.GivenUp(fmt.Errorf("%w: it gave the connection up with work unfinished", cm.ErrDisconnected))

// Err returns the error that users see for f.
func (f Fault) Err() error {
	kind := cm.ErrProtocol
	switch {
	case f == NoReceive:
		return cm.ErrNoReceive
	case f == BadMemory:
		return guard.ErrFault
	case f == Aborted:
		return errAborted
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
