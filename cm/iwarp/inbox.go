package iwarp

import (
	"io"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
)

const (
	largeSize = 256 << 10
	// maxMoved is the most that is copied at once in order to give the large buffer back.
	maxMoved = 2 << 10
	// headSize is enough of any FPDU to tell what it is.
	headSize = mpa.LengthSize + ddp.UntaggedSize
)

var largeBuffers = sync.Pool{New: func() any { return new([largeSize]byte) }}

// inbox holds what has been read and not yet consumed. It has a small buffer of its own, and
// borrows a large one only while that is not enough, so that an idle connection costs little.
// When the peer's account has no room for that, it makes a buffer that just fits. Either counts
// in the account for as long as the connection waits with it.
type inbox struct {
	data    []byte
	large   *[largeSize]byte
	account *cm.Account // nil during the handshake
	size    int32       // of the buffer that data is in, or 0 for the small one
	charged int32
	stream  ddp.Stream
	bulk    bool // the next FPDU is likely to be one that can be read straight into place
	small   [192]byte
}

// prepare makes room for a read that may wait.
func (b *inbox) prepare(handshake bool) {
	b.narrow()
	switch {
	case len(b.data) < len(b.small):
	case !handshake:
		b.widen()
	case len(b.data) == cap(b.data): // anyone can get this far, so it must stay cheap
		b.moveTo(2 * mpa.MaxFrame)
	}
	b.charge()
}

// read appends to data with one Read. It follows prepare, and needs no lock.
func (b *inbox) read(r io.Reader) error {
	n, err := r.Read(b.data[len(b.data):cap(b.data)])
	b.data = b.data[:len(b.data)+n]
	return err
}

// frugal reports whether the account has no room for the large buffer.
func (b *inbox) frugal() bool { return b.account.Room()+int64(b.charged) < largeSize }

// widen makes room for more of the FPDU with which data starts.
func (b *inbox) widen() {
	switch {
	case b.frugal(), b.large == nil && len(b.data) > maxMoved: // The second has been trimmed.
		b.widenFrugally()
	case b.large == nil:
		b.large, b.size = largeBuffers.Get().(*[largeSize]byte), largeSize
		b.data = append(b.large[:0], b.data...)
	case cap(b.data) < largeSize/2:
		b.data = append(b.large[:0], b.data...)
	}
}

// widenFrugally keeps the room in proportion to what has arrived. It leaves in the socket all but
// the head of the next FPDU, which may have to wait there.
func (b *inbox) widenFrugally() {
	b.narrow()
	if len(b.data) == cap(b.data) {
		segment, trailer := mpa.Sizes(b.data)
		b.moveTo(min(4*len(b.data), mpa.LengthSize+segment+trailer+headSize))
	}
}

// narrow precedes a wait. It gives the large buffer back if that holds little or costs too much.
func (b *inbox) narrow() {
	switch n := len(b.data); {
	case n <= len(b.small):
		copy(b.small[:], b.data)
		b.release()
		b.data = b.small[:n]
	case b.large != nil && (n <= maxMoved || b.frugal()):
		b.moveTo(n)
	}
	b.charge()
}

// trim is narrow for a wait that has turned out to be long.
func (b *inbox) trim() {
	if n := len(b.data); n > len(b.small) && n < int(b.size)/2 {
		b.moveTo(n)
	}
	b.narrow()
}

// moveTo moves data to a new buffer of that size.
func (b *inbox) moveTo(size int) {
	data := append(make([]byte, 0, size), b.data...)
	b.release()
	b.data, b.size = data, int32(size)
}

// release drops data.
func (b *inbox) release() {
	if b.large != nil {
		largeBuffers.Put(b.large)
	}
	b.large, b.data, b.size = nil, b.small[:0], 0
	b.charge()
}

// charge brings the account up to date. A buffer that is borrowed for just one read is never in it.
func (b *inbox) charge() {
	if b.size != b.charged && b.account != nil {
		b.account.Hold(int(b.size - b.charged))
		b.charged = b.size
	}
}

// took follows each segment, whose payload had n bytes.
func (b *inbox) took(s *soft.Segment, n int) {
	b.stream.Count(s)
	if s.Kind.HasPayload() {
		b.bulk = s.Kind != soft.Write && (n >= minDirect || b.bulk && s.Offset > 0)
	}
}
