package iwarp

import (
	"io"
	"sync"

	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
)

const largeSize = 256 << 10

var largeBuffers = sync.Pool{New: func() any { return new([largeSize]byte) }}

// inbox holds what has been read and not yet consumed. It has a small buffer of its own, and
// borrows a large one only while that is not enough, so that an idle connection costs little.
type inbox struct {
	data   []byte
	large  *[largeSize]byte
	stream ddp.Stream
	bulk   bool // the next FPDU is likely to be one that can be read straight into place
	small  [192]byte
}

// read appends to data with one Read, which may wait.
func (b *inbox) read(r io.Reader, handshake bool) error {
	full := len(b.data) == cap(b.data)
	switch {
	case len(b.data) == 0:
		b.release()
	case full && handshake: // anyone can get this far, so it must stay cheap
		b.data = append(make([]byte, 0, 2*mpa.MaxFrame), b.data...)
	case full || b.large != nil:
		b.widen()
	}
	n, err := r.Read(b.data[len(b.data):cap(b.data)])
	b.data = b.data[:len(b.data)+n]
	return err
}

// widen makes room for a whole FPDU.
func (b *inbox) widen() {
	if b.large == nil {
		b.large = largeBuffers.Get().(*[largeSize]byte)
		b.data = append(b.large[:0], b.data...)
	} else if cap(b.data) < largeSize/2 {
		b.data = append(b.large[:0], b.data...)
	}
}

// narrow gives the large buffer back if the small one is enough.
func (b *inbox) narrow() {
	if len(b.data) <= len(b.small) {
		n := copy(b.small[:], b.data)
		b.release()
		b.data = b.small[:n]
	}
}

func (b *inbox) release() {
	if b.large != nil {
		largeBuffers.Put(b.large)
	}
	b.large, b.data = nil, b.small[:0]
}

// took follows each segment, whose payload had n bytes.
func (b *inbox) took(s *soft.Segment, n int) {
	b.stream.Count(s)
	if s.Kind.HasPayload() {
		b.bulk = s.Kind != soft.Write && (n >= minDirect || b.bulk && s.Offset > 0)
	}
}
