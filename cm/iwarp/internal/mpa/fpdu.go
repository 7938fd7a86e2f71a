package mpa

import (
	"encoding/binary"
	"hash/crc32"
)

// An FPDU is a length, one DDP segment, padding to a multiple of four, and a CRC.
const (
	LengthSize = 2
	CRCSize    = 4
	// MaxSend is the length of the longest FPDU that RFC 5044 lets a side send.
	MaxSend = 64772
	// MaxReceive is the length of the longest that can be written down. Linux's siw
	// sends such ones on loopback.
	MaxReceive = 65544
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func padding(segment int) int { return -(LengthSize + segment) & 3 }

// Seal frames a segment that is in two parts. head is LengthSize bytes of room, which
// Seal fills, and then the first part. The FPDU is head, body, and the trailer that
// Seal appends to dst.
func Seal(dst, head, body []byte, withCRC bool) []byte {
	size := len(head) - LengthSize + len(body)
	binary.BigEndian.PutUint16(head, uint16(size))
	start := len(dst)
	dst = append(dst, "\x00\x00\x00"[:padding(size)]...)
	var sum Sum
	for _, part := range [...][]byte{head, body, dst[start:]} {
		if withCRC && len(part) > 0 {
			sum.Add(part)
		}
	}
	return binary.LittleEndian.AppendUint32(dst, uint32(sum))
}

// FPDU returns a segment in its frame.
func FPDU(segment []byte, withCRC bool) []byte {
	b := append(make([]byte, LengthSize), segment...)
	return Seal(b, b, nil, withCRC)
}

// ParseFPDU reads an FPDU from the start of b. It returns its length, or 0 if more
// bytes are needed. If the CRC is wrong, intact is false.
func ParseFPDU(b []byte, withCRC bool) (segment []byte, n int, intact bool) {
	if len(b) < LengthSize {
		return nil, 0, true
	}
	size := int(binary.BigEndian.Uint16(b))
	end := LengthSize + size + padding(size)
	if len(b) < end+CRCSize {
		return nil, 0, true
	}
	if withCRC && crc32.Checksum(b[:end], castagnoli) != binary.LittleEndian.Uint32(b[end:]) {
		return nil, end + CRCSize, false
	}
	return b[LengthSize : LengthSize+size], end + CRCSize, true
}

// Sizes returns the lengths of the segment and trailer in the FPDU whose length starts b.
func Sizes(b []byte) (segment, trailer int) {
	segment = int(binary.BigEndian.Uint16(b))
	return segment, padding(segment) + CRCSize
}

// Sum is the CRC of an FPDU that arrives in parts.
type Sum uint32

// Add takes the next part before the trailer.
func (s *Sum) Add(b []byte) { *s = Sum(crc32.Update(uint32(*s), castagnoli, b)) }

// Matches reports whether the FPDU that ends with this trailer is intact.
func (s Sum) Matches(trailer []byte) bool {
	pad := len(trailer) - CRCSize
	s.Add(trailer[:pad])
	return uint32(s) == binary.LittleEndian.Uint32(trailer[pad:])
}
