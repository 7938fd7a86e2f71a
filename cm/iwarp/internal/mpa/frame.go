// Package mpa encodes MPA (RFC 5044, RFC 6581), which frames DDP segments on TCP.
// Markers are not supported.
//
// The parsers take the unread part of the stream and keep no state, so it makes no
// difference how TCP splits it.
package mpa

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/wv/wv/cm"
)

const (
	requestKey = "MPA ID Req Frame"
	replyKey   = "MPA ID Rep Frame"

	headerSize   = 20
	enhancedSize = 4
	maxPrivate   = 512

	// MaxFrame is the length of the longest Request or Reply.
	MaxFrame = headerSize + maxPrivate
	// MaxData is the most application data that fits in every frame.
	MaxData = maxPrivate - enhancedSize
	// AnyDepth as IRD or ORD says that the depth is not negotiated.
	AnyDepth = 0x3fff
)

// Frame is an MPA Request or Reply.
type Frame struct {
	Reply    bool
	Revision uint8
	Markers  bool // the sender wants to receive markers
	CRC      bool // the sender wants CRCs
	Rejected bool
	Reserved uint8 // the four bits that a receiver ignores

	// The other fields of this group are sent only if Enhanced, which needs revision 2.
	Enhanced                   bool
	IRD, ORD                   uint16 // the Reads that the sender serves, and issues, at once
	PeerToPeer                 bool
	RTRSend, RTRWrite, RTRRead bool // the kinds of empty first message

	Data []byte
}

func key(reply bool) string {
	if reply {
		return replyKey
	}
	return requestKey
}

func bit(set bool, mask uint16) uint16 {
	if set {
		return mask
	}
	return 0
}

// Marshal returns the frame's bytes.
func (f *Frame) Marshal() []byte {
	b := make([]byte, 0, headerSize+enhancedSize+len(f.Data))
	b = append(b, key(f.Reply)...)
	b = append(b, byte(bit(f.Markers, 0x80)|bit(f.CRC, 0x40)|bit(f.Rejected, 0x20)|bit(f.Enhanced, 0x10))|f.Reserved, f.Revision)
	b = binary.BigEndian.AppendUint16(b, uint16(len(f.Data))+bit(f.Enhanced, enhancedSize))
	if f.Enhanced {
		b = binary.BigEndian.AppendUint16(b, bit(f.PeerToPeer, 0x8000)|bit(f.RTRSend, 0x4000)|f.IRD)
		b = binary.BigEndian.AppendUint16(b, bit(f.RTRWrite, 0x8000)|bit(f.RTRRead, 0x4000)|f.ORD)
	}
	return append(b, f.Data...)
}

// ParseFrame reads a Reply, or else a Request, from the start of b. It returns the
// frame's length, or 0 if more bytes are needed. A stream that is not MPA fails at
// its first wrong byte. The frame's Data is a copy.
func ParseFrame(b []byte, reply bool) (f Frame, n int, err error) {
	want := key(reply)
	if seen := b[:min(len(b), len(want))]; string(seen) != want[:len(seen)] {
		return f, 0, fmt.Errorf("%w: the peer does not speak iWARP: it sent %+q, not %q", cm.ErrProtocol, seen, want)
	}
	if len(b) < headerSize {
		return f, 0, nil
	}
	flags, private := b[16], int(binary.BigEndian.Uint16(b[18:]))
	f = Frame{
		Reply:    reply,
		Revision: b[17],
		Markers:  flags&0x80 != 0,
		CRC:      flags&0x40 != 0,
		Rejected: flags&0x20 != 0 && reply,
		Reserved: flags & 0x0f,
		Enhanced: flags&0x10 != 0 && b[17] == 2,
	}
	switch {
	case f.Revision != 1 && f.Revision != 2:
		return Frame{}, 0, fmt.Errorf("%w: MPA revision %d, want 1 or 2", cm.ErrProtocol, f.Revision)
	case private > maxPrivate || f.Enhanced && private < enhancedSize:
		return Frame{}, 0, fmt.Errorf("%w: bad MPA private data length %d", cm.ErrProtocol, private)
	case len(b) < headerSize+private:
		return Frame{}, 0, nil
	}
	data := b[headerSize : headerSize+private]
	if f.Enhanced {
		first, second := binary.BigEndian.Uint16(data), binary.BigEndian.Uint16(data[2:])
		f.IRD, f.ORD = first&AnyDepth, second&AnyDepth
		f.PeerToPeer = first&0x8000 != 0
		if f.PeerToPeer {
			f.RTRSend, f.RTRWrite, f.RTRRead = first&0x4000 != 0, second&0x8000 != 0, second&0x4000 != 0
		}
		data = data[enhancedSize:]
	}
	if len(data) > 0 {
		f.Data = bytes.Clone(data)
	}
	return f, headerSize + private, nil
}
