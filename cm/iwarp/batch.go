package iwarp

import (
	"io"
	"net"
	"slices"
	"sync"

	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/internal/guard"
)

// batch is whole FPDUs for one write.
type batch struct {
	parts [][]byte // what is left to write: pieces of buf and of transfers' buffers
	size  int
	ends  []int // where each FPDU ends
	all   [maxParts][]byte
	buf   [mpa.MaxSend]byte
}

const (
	// minBorrowed is the size from which a payload is written from where it is.
	minBorrowed = 4096
	maxParts    = 2*(mpa.MaxSend/minBorrowed) + 1
	framing     = mpa.LengthSize + mpa.CRCSize
)

var batches = sync.Pool{New: func() any { return new(batch) }}

// fill frames the queue pair's next segments so that no FPDU straddles two TCP
// segments (RFC 5044 section 5.1). Linux 6.1's siw misreads some that do.
func (b *batch) fill(qp *soft.QP, mss int, withCRC bool) {
	b.parts, b.size, b.ends = b.all[:0], 0, b.ends[:0]
	buf, from := b.buf[:0], 0 // buf[from:] is not yet in parts
	for b.size == 0 || b.size%mss != 0 || b.size+mss <= mpa.MaxSend {
		room := (mss-b.size%mss)&^3 - framing
		if room < soft.MinRoom {
			break
		}
		start := len(buf)
		n, borrowed := qp.Next(b.buf[start+mpa.LengthSize:][:room])
		if n == 0 {
			break
		}
		buf = buf[:start+mpa.LengthSize+n]
		if len(borrowed) < minBorrowed {
			buf, borrowed = append(buf, borrowed...), nil
		} else {
			b.parts = append(b.parts, buf[from:], borrowed)
			from = len(buf)
		}
		buf = mpa.Seal(buf, buf[start:], borrowed, withCRC)
		b.size += len(buf) - start + len(borrowed)
		b.ends = append(b.ends, b.size)
	}
	if from < len(buf) {
		b.parts = append(b.parts, buf[from:])
	}
}

func (b *batch) written() int {
	n := b.size
	for _, part := range b.parts {
		n -= len(part)
	}
	return n
}

// restOfFPDU returns a copy of what must follow the written bytes before any other FPDU can.
func (b *batch) restOfFPDU() (rest []byte, err error) {
	written := b.written()
	if written == 0 {
		return nil, nil
	}
	i, _ := slices.BinarySearch(b.ends, written)
	rest = make([]byte, b.ends[i]-written)
	parts := net.Buffers(b.parts)
	if err := guard.Do(func() { _, _ = io.ReadFull(&parts, rest) }); err != nil {
		return nil, err
	}
	return rest, nil
}
