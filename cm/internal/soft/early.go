package soft

import (
	"bytes"
	"sync"

	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/internal/guard"
)

// What one connection holds before it pushes back. A segment must fit.
const (
	maxEarlyBytes    = 256 << 10
	maxEarlyMessages = 1024
)

var earlyBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// early holds the messages that arrived before their receives.
type early struct {
	bytes    *bytes.Buffer   // whole messages, then the start of one; nil if nothing is held
	messages fifo.Queue[int] // the lengths of the whole ones
	unbound  bool
	dropped  int // how many whole ones will never be received
}

// Unbind lifts the bound on early messages. A link whose peer has gone calls it to
// take in the rest of its own bounded buffer, and so reach the end of the stream.
func (q *QP) Unbind() {
	q.expectTraffic()
	q.early.unbound = true
}

func (e *early) fits(n int) bool {
	return e.unbound || e.bytes == nil || e.bytes.Len()+n <= maxEarlyBytes && e.messages.Len() < maxEarlyMessages
}

func (e *early) add(b []byte) {
	if e.bytes == nil {
		e.bytes = earlyBuffers.Get().(*bytes.Buffer)
	}
	e.bytes.Write(b)
}

// take fills dst with the oldest bytes, which are a whole message if any is held.
func (e *early) take(dst []byte) error {
	if _, err := guard.Copy(dst, e.bytes.Next(len(dst))); err != nil {
		return err
	}
	if e.messages.Len() > 0 {
		e.messages.Pop()
	}
	if e.bytes.Len() == 0 && e.messages.Len() == 0 {
		e.drop()
	}
	return nil
}

func (e *early) drop() {
	for ; e.messages.Len() > 0; e.dropped++ {
		e.messages.Pop()
	}
	if e.bytes != nil {
		e.bytes.Reset()
		earlyBuffers.Put(e.bytes)
		e.bytes = nil
	}
}
