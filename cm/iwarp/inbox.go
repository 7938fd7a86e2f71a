package iwarp

import (
	"io"
	"sync"

	"github.com/wv/wv/cm/iwarp/internal/mpa"
)

const largeSize = 256 << 10

var largeBuffers = sync.Pool{New: func() any { return new([largeSize]byte) }}

// inbox holds what has been read and not yet consumed. It waits for input with a small
// buffer of its own, and borrows a large one only while that is not enough, so that an
// idle connection costs little.
type inbox struct {
	data  []byte
	large *[largeSize]byte
	small [192]byte
}

// read appends to data with one Read.
func (b *inbox) read(r io.Reader, handshake bool) error {
	full := len(b.data) == cap(b.data)
	switch {
	case len(b.data) == 0:
		b.release()
	case full && handshake: // anyone can get this far, so it must stay cheap
		b.data = append(make([]byte, 0, 2*mpa.MaxFrame), b.data...)
	case full || b.large != nil && cap(b.data) < mpa.MaxReceive:
		if b.large == nil {
			b.large = largeBuffers.Get().(*[largeSize]byte)
		}
		b.data = append(b.large[:0], b.data...)
	}
	n, err := r.Read(b.data[len(b.data):cap(b.data)])
	b.data = b.data[:len(b.data)+n]
	return err
}

func (b *inbox) release() {
	if b.large != nil {
		largeBuffers.Put(b.large)
	}
	b.large, b.data = nil, b.small[:0]
}
