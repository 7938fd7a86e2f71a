package auto

import "github.com/wv/wv/cm/internal/link"

// The input's buffer starts at minInput, and doubles up to maxInput whenever a read fills it.
const minInput, maxInput = 4 << 10, 256 << 10

// input is the buffer of a wire whose frames come as a stream of bytes.
type input struct {
	in         []byte
	start, end int  // of what is not consumed
	drained    bool // the last read found nothing
	grows      bool
}

func (b *input) unread() []byte { return b.in[b.start:b.end] }

// inputRoom returns where to read to, so that the input can have need bytes.
func (b *input) inputRoom(need int) []byte {
	least := max(need+link.HeaderSize, minInput)
	size := max(len(b.in), least)
	if b.grows && size < maxInput {
		size, b.grows = min(2*size, maxInput), false
	}
	if unread := b.unread(); size > len(b.in) || len(unread) < minInput || b.start+least > size {
		if size > len(b.in) {
			b.in = make([]byte, size)
		}
		b.start, b.end = 0, copy(b.in, unread)
	}
	if need >= large {
		return b.in[b.end : b.start+least]
	}
	return b.in[b.end:]
}

// filled follows a read of n bytes into a room of that size.
func (b *input) filled(n, room, need int) {
	b.end += n
	b.drained, b.grows = n == 0, n == room && need < large
}

// Consume implements [link.Wire].
func (b *input) Consume(n int) { b.start += n }

// mayHaveRest asks for a further read after one that has ended within a frame. The rest, or the socket's end, may have
// come with the same wake-up.
func (b *input) mayHaveRest() bool { return !b.drained && b.start != b.end }

// trim gives the buffer back, unless it holds something.
func (b *input) trim() {
	if b.start == b.end {
		b.in, b.start, b.end = nil, 0, 0
	}
}
