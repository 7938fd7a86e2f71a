package link

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"

	"github.com/wv/wv/cm/internal/soft"
)

// A frame is a header, and a payload that is padded to a multiple of the header's size. The header is
// four words, little-endian, each from its low bits up:
//
//	kind (5 bits), flags (8), the payload's length (19), the connection's number (32)
//	offset (64)
//	key (32), and the payload's CRC32c or a Read's size (32)
//	the low half of the position that the sender has taken in (32), check (32)
//
// The check covers the rest of the header and the frame's own position, so a frame that is damaged, lost
// or repeated is noticed before any of it is believed. A release may add a kind or a flag only for
// peers that have named the feature in their hello.
const (
	// HeaderSize is also the unit of a frame's size.
	HeaderSize = 32
	// MaxPayload is the most that any wire takes in one frame.
	MaxPayload = 256 << 10
	// MaxResumedPayload is the most on a link that can change its wire, since any wire must take its frames.
	MaxResumedPayload = 63<<10 - 2*HeaderSize
)

// kind says what a frame is. The first kinds are those of [soft.Segment], with its key and offset. A
// Terminate has its fault as the key, and the offset of an end mark.
type kind uint8

const (
	kindSend      = kind(soft.Send)
	kindRead      = kind(soft.ReadRequest)
	kindTerminate = kind(soft.Terminate)
	kindEnd       = kind(soft.End)
)

// The kinds of a connection.
const (
	kindRequest kind = iota + 10 // private data; the key is the client's port, if it is bound
	kindAccept                   // private data; the key is the client's port, if it has one of its own
	kindReject                   // private data
	kindRefuse                   // the key is the listener's MaxConnections, if that is the reason
	kindFinish                   // the end of a stream; the key is 1 if the connection's end follows
	kindCredit                   // the key is how much more may be sent
	kindWant                     // asks to send offset bytes without the link's credit; the key numbers it
	kindInvite                   // lets offset bytes be sent, for the kindWant with that key
)

// The kinds of the link itself, which have no connection's number.
const (
	kindAck        kind = iota + 20 // has the acknowledgement that every frame has; if the link can change its wire, the offset is the position taken in
	kindLinkCredit                  // the key is how much more may be sent, or 0 for no more for now
	kindReturn                      // the key is credit that will not be used
	kindRetire                      // no more requests will be taken, or made; the key is the number of the last that the listener has seen
	kindNote                        // text: why the link is on no better path
	kindResume                      // starts each wire of a link that can change it, and has no position; the offset is that taken in
)

// The kinds of a direct transfer, which are only for a [Device]. They have its connection's number.
const (
	kindOffer   kind = iota + 26 // the key and offset are the transfer's, and the payload says what to move; with zeros there, nothing
	kindRecall                   // asks for the outcome now
	kindOutcome                  // the key is 1 if all was moved
)

type flags uint8

const (
	flagLast flags = 1 << iota
	flagImmediate
	flagInvalidates
	flagAsk         // the sender waits for the acknowledgement
	flagStarved     // this has used up the connection's credit
	flagLinkStarved // this has used up the link's
	flagInvited     // this takes none of the link's
	flagClear       // the sender holds no message that it has acknowledged, so can drop none
)

// frame is a header's fields, and the payload.
type frame struct {
	kind   kind
	flags  flags
	number uint32
	ack    uint32
	length int // of the payload
	crc    uint32
	soft.Segment
}

func frameSize(payload int) int { return (2*HeaderSize - 1 + payload) &^ (HeaderSize - 1) }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func payloadCRC(payload []byte) uint32 { return crc32.Update(0, castagnoli, payload) }

// check is no CRC, since that would take longer than all else that is done with a header.
func check(position, first, second, third uint64, ack uint32) uint32 {
	const a, b, c, d = 0x9e3779b97f4a7c15, 0xc2b2ae3d27d4eb4f, 0x165667b19e3779f9, 0xd6e8feb86659fd93
	sum := fold(first^d, a) + fold(second^a, b) + fold(third^b, c) + fold(position^uint64(ack)<<32^c, d)
	return uint32(sum ^ sum>>32)
}

func fold(word, odd uint64) uint64 {
	high, low := bits.Mul64(word, odd)
	return high ^ low
}

// header returns the first three words.
func (f *frame) header() header {
	flags, extra := f.flags, uint32(0)
	if f.Last {
		flags |= flagLast
	}
	if f.Immediate {
		flags |= flagImmediate
	}
	if f.Invalidates {
		flags |= flagInvalidates
	}
	if f.kind == kindRead {
		extra = f.Size
	}
	return header{firstWord(f.kind, flags, len(f.Payload), f.number), f.Offset, uint64(f.Key) | uint64(extra)<<32}
}

// header is the words that do not depend on the frame's place in the link.
type header struct{ first, offset, key uint64 }

func firstWord(k kind, f flags, length int, number uint32) uint64 {
	return uint64(k) | uint64(f)<<5 | uint64(length)<<13 | uint64(number)<<32
}

// put writes the header of a frame that starts at that position.
func (h header) put(b []byte, position uint64, ack uint32) {
	b = b[:HeaderSize]
	binary.LittleEndian.PutUint64(b, h.first)
	binary.LittleEndian.PutUint64(b[8:], h.offset)
	binary.LittleEndian.PutUint64(b[16:], h.key)
	binary.LittleEndian.PutUint64(b[24:], uint64(ack)|uint64(check(position, h.first, h.offset, h.key, ack))<<32)
}

// getHeader reports whether b starts with a header for that position. It reads each word once, since
// in shared memory the peer may change them. It leaves the payload to the caller.
func (f *frame) getHeader(b []byte, position uint64) (intact bool) {
	b = b[:HeaderSize]
	first, second := binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:])
	third, fourth := binary.LittleEndian.Uint64(b[16:]), binary.LittleEndian.Uint64(b[24:])
	f.kind, f.flags, f.length, f.number = kind(first&31), flags(first>>5), int(uint32(first)>>13), uint32(first>>32)
	f.ack, f.crc = uint32(fourth), uint32(third>>32)
	f.Kind, f.Offset, f.Key, f.Size, f.SinkKey = soft.Kind(f.kind), second, uint32(third), f.crc, soft.SinkKey
	f.Last, f.Immediate, f.Invalidates = f.flags&flagLast != 0, f.flags&flagImmediate != 0, f.flags&flagInvalidates != 0
	return uint32(fourth>>32) == check(position, first, second, third, f.ack) && f.length <= MaxPayload
}
