// Package chunks is a queue of bytes whose memory is in proportion to what it holds. An empty queue
// has none, and one byte does not keep a large buffer alive.
package chunks

import (
	"math/bits"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/internal/guard"
)

// A chunk's size is a power of two, from 64 bytes to 64 KiB. overhead is what it takes besides.
const minShift, maxShift, overhead = 6, 16, 64

// pools has the unused chunks of each size.
var pools [maxShift + 1]sync.Pool

// Chunk is a buffer that all queues share.
type Chunk struct {
	bytes   []byte
	read    int
	account *cm.Account
}

// newChunk returns one that has room for n bytes, or else the largest.
func newChunk(n int, account *cm.Account) *Chunk {
	shift := min(max(bits.Len(uint(n-1)), minShift), maxShift)
	c, ok := pools[shift].Get().(*Chunk)
	if !ok {
		c = &Chunk{bytes: make([]byte, 0, 1<<shift)}
	}
	c.account = account
	account.Hold(cap(c.bytes) + overhead)
	return c
}

// Bytes returns what is unread.
func (c *Chunk) Bytes() []byte { return c.bytes[c.read:] }

// Release ends the use of the chunk.
func (c *Chunk) Release() {
	c.account.Hold(-cap(c.bytes) - overhead)
	*c = Chunk{bytes: c.bytes[:0]}
	pools[bits.TrailingZeros(uint(cap(c.bytes)))].Put(c)
}

// Queue is empty at its zero value. After a fault in a copy, it is as it was before that copy.
type Queue struct {
	chunks fifo.Queue[*Chunk]
	len    int
}

// Len returns the number of bytes.
func (q *Queue) Len() int { return q.len }

// Write adds b, and counts new memory in the account, which may be nil.
func (q *Queue) Write(b []byte, account *cm.Account) error {
	for len(b) > 0 {
		last := q.withRoom(len(b), account)
		n, err := guard.Copy(last.bytes[len(last.bytes):cap(last.bytes)], b)
		if err != nil {
			return err
		}
		last.bytes, b = last.bytes[:len(last.bytes)+n], b[n:]
		q.len += n
	}
	return nil
}

// withRoom returns the chunk for the first of n more bytes.
func (q *Queue) withRoom(n int, account *cm.Account) *Chunk {
	if q.chunks.Len() > 0 {
		if last := *q.chunks.At(q.chunks.Len() - 1); len(last.bytes) < cap(last.bytes) {
			return last
		}
	}
	c := newChunk(max(n, q.len/2), account)
	q.chunks.Push(c)
	return c
}

// Read moves the oldest bytes to b.
func (q *Queue) Read(b []byte) (n int, err error) {
	for n < len(b) && q.len > 0 {
		first := *q.chunks.At(0)
		copied, err := guard.Copy(b[n:], first.Bytes())
		if err != nil {
			return n, err
		}
		n += copied
		first.read += copied
		q.len -= copied
		if len(first.Bytes()) == 0 {
			q.chunks.Pop().Release()
		}
	}
	return n, nil
}

// Pop gives the oldest chunk to the caller, who releases it. The queue must not be empty.
func (q *Queue) Pop() *Chunk {
	first := q.chunks.Pop()
	q.len -= len(first.Bytes())
	return first
}

// Clear discards all the bytes.
func (q *Queue) Clear() {
	for q.chunks.Len() > 0 {
		q.Pop().Release()
	}
}
