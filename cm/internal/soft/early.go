package soft

import (
	"bytes"
	"cmp"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/internal/guard"
)

// What one connection holds before it pushes back. A segment must fit.
const (
	maxEarlyBytes    = 256 << 10
	maxEarlyMessages = 1024
	// minMessage is the least that an empty message takes on any wire.
	minMessage = 16
)

var earlyBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// message is what a receive is told.
type message struct {
	n    int
	info cm.MessageInfo
}

// early holds the messages that arrived before their receives.
type early struct {
	bytes     *bytes.Buffer       // whole messages, then the start of one; nil if nothing is held
	messages  fifo.Queue[message] // the whole ones
	unlimited bool
	dropped   int // how many whole ones will never be received
}

// LiftEarlyLimit lifts the bound on early messages. A link calls it if it has a bound of its own,
// or if its peer has gone, to take in the rest of its buffer and so reach the end of the stream.
func (q *QP) LiftEarlyLimit() {
	q.expectTraffic()
	q.early.unlimited = true
}

// Full reports whether the sender of early messages should now stop.
func (q *QP) Full() bool { return q.traffic != nil && (q.inflow.full || !q.within(1, 0)) }

// HalfEmpty reports whether a sender that was stopped should go on. Waiting for half the room
// lets it send in batches.
func (q *QP) HalfEmpty() bool {
	return q.traffic == nil || !q.inflow.full && q.within(1, -q.maxEarly()/2)
}

// hasRoom reports whether a segment with n bytes of payload can be held.
func (q *QP) hasRoom(n int) bool {
	return q.early.unlimited || q.inboxHasRoom(n) && q.within(n, int(q.Slack))
}

func (q *QP) maxEarly() int { return int(cmp.Or(q.MaxEarly, maxEarlyBytes)) }

// within reports whether n more bytes would keep to the bounds. A pool's message is held until
// it is whole, so there is always room for that.
func (q *QP) within(n, slack int) bool {
	e := &q.early
	if e.bytes == nil || q.member != nil && e.messages.Len() == 0 {
		return true
	}
	return e.bytes.Len()+n <= q.maxEarly()+slack && e.messages.Len() < max(maxEarlyMessages+slack/minMessage, maxEarlyMessages/2)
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
		if e.bytes.Cap() <= 2*maxEarlyBytes {
			earlyBuffers.Put(e.bytes)
		}
		e.bytes = nil
	}
}
