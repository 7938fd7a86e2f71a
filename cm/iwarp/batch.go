package iwarp

import (
	"io"
	"net"
	"slices"
	"sync"

	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/internal/guard"
)

// batch is whole FPDUs for one write.
type batch struct {
	parts   [][]byte // what is left to write: pieces of buf and of transfers' buffers
	size    int
	ends    []int // where each FPDU ends
	aligned bool  // it must start a TCP segment
	corked  bool  // the connection's last segments follow at once
	used    int   // of all
	all     [maxParts][]byte
	vector  vector
	buf     [maxCopied]byte
}

const (
	// A batch has up to maxBatch bytes, of which maxCopied can be in its own buffer.
	maxBatch, maxCopied = 17 * mpa.MaxSend, 3 * mpa.MaxSend
	maxParts            = 257
	framing             = mpa.LengthSize + mpa.CRCSize
	// minFPDU holds any segment that cannot be divided, and of any other some payload.
	minFPDU = framing + ddp.UntaggedSize + soft.AtomicRequestSize
)

var batches = sync.Pool{New: func() any { return new(batch) }}

// fill frames the queue pair's next segments. Unless mss is 0, it aligns them with TCP's.
func (b *batch) fill(qp *soft.QP, stream *ddp.Stream, mss, minBorrowed int, withCRC bool) {
	b.parts, b.size, b.ends, b.aligned = b.all[:0], 0, b.ends[:0], mss > 0
	buf, from := b.buf[:0], 0 // buf[from:] is not yet in parts
	most := maxBatch
	if b.aligned {
		most = mpa.MaxSend // the MSS may change during a longer write
	}
	for qp.Pending() {
		kind, payload := qp.Peek()
		head := ddp.HeadSize(kind)
		size := min((framing+head+payload+3)&^3, mpa.MaxSend)
		if b.aligned {
			size = align(b.size, size, mss)
		}
		if size == 0 || b.size+size > most || len(buf)+size > maxCopied || len(b.parts)+3 > maxParts {
			break
		}
		start, at := len(buf), len(buf)+mpa.LengthSize+head
		var s soft.Segment
		if ok := qp.Next(&s, b.buf[at:][:size-framing-head], minBorrowed); !ok {
			break
		}
		stream.Encode(b.buf[at-head:], &s)
		stream.Count(&s)
		var borrowed []byte
		if len(s.Payload) > 0 && &s.Payload[0] != &b.buf[at] {
			buf, borrowed = buf[:at], s.Payload
			b.parts = append(b.parts, buf[from:], borrowed)
			b.used, from = len(b.parts), at
		} else {
			buf = buf[:at+len(s.Payload)]
		}
		buf = mpa.Seal(buf, buf[start:], borrowed, withCRC)
		b.size += len(buf) - start + len(borrowed)
		b.ends = append(b.ends, b.size)
	}
	if from < len(buf) {
		b.parts = append(b.parts, buf[from:])
	}
}

// align returns how much of an FPDU of that size may follow the first at bytes of a write, or
// 0 if it needs a new one. An FPDU should not straddle two TCP segments (RFC 5044 section 5.1),
// and Linux 6.1's siw misreads one whose head or trailer does.
//
// An FPDU's length is a multiple of 4. If the MSS is not, only every second or fourth segment
// can end with one, so it may straddle the others with its payload.
func align(at, size, mss int) int {
	for cut := mss - at%mss; cut < size; cut += mss {
		switch {
		case cut < minFPDU:
			return 0
		case (at+cut)%4 == 0, cut+8 > size:
			return cut &^ 3
		}
	}
	return size
}

// recall replaces what is left to write by a copy.
func (b *batch) recall() error {
	return guard.Do(func() {
		for i, part := range b.parts {
			b.parts[i] = slices.Clone(part)
		}
		b.used = len(b.all)
	})
}

func (b *batch) release() {
	clear(b.all[:b.used])
	b.used = 0
	batches.Put(b)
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
