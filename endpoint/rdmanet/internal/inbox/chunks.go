package inbox

import (
	"sync"

	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/internal/guard"
)

const smallChunk, largeChunk = 4 << 10, 64 << 10

// Chunk is a buffer that all connections share, so that one with nothing unread holds none.
type Chunk struct {
	bytes []byte
	read  int
	pool  *sync.Pool
}

var smallChunks, largeChunks sync.Pool

func newChunk(large bool) *Chunk {
	pool, size := &smallChunks, smallChunk
	if large {
		pool, size = &largeChunks, largeChunk
	}
	if c, ok := pool.Get().(*Chunk); ok {
		return c
	}
	return &Chunk{bytes: make([]byte, 0, size), pool: pool}
}

// Bytes returns what is unread.
func (c *Chunk) Bytes() []byte { return c.bytes[c.read:] }

// Release ends the use of the chunk.
func (c *Chunk) Release() {
	c.bytes, c.read = c.bytes[:0], 0
	c.pool.Put(c)
}

// chunks is a queue of bytes. After a fault in a copy, the queue is as it was before that copy.
type chunks struct {
	queue fifo.Queue[*Chunk]
	len   int
}

func (q *chunks) write(b []byte) error {
	for len(b) > 0 {
		last := q.withRoom(len(b))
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
func (q *chunks) withRoom(n int) *Chunk {
	if q.queue.Len() > 0 {
		if last := *q.queue.At(q.queue.Len() - 1); len(last.bytes) < cap(last.bytes) {
			return last
		}
	}
	c := newChunk(q.len+n > smallChunk)
	q.queue.Push(c)
	return c
}

func (q *chunks) read(b []byte) (n int, err error) {
	for n < len(b) && q.len > 0 {
		first := *q.queue.At(0)
		copied, err := guard.Copy(b[n:], first.Bytes())
		if err != nil {
			return n, err
		}
		n += copied
		first.read += copied
		q.len -= copied
		if len(first.Bytes()) == 0 {
			q.queue.Pop().Release()
		}
	}
	return n, nil
}

// pop gives the oldest chunk to the caller, who releases it.
func (q *chunks) pop() *Chunk {
	first := q.queue.Pop()
	q.len -= len(first.Bytes())
	return first
}
