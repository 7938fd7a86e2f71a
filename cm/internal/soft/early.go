package soft

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/chunks"
	"github.com/wv/wv/internal/fifo"
)

// What one connection holds before it pushes back. A segment must fit.
const (
	maxEarlyBytes    = 256 << 10
	maxEarlyMessages = 1024
	// messageCost is the memory that a held message takes besides its bytes.
	messageCost = 32
)

// message is what a receive is told.
type message struct {
	n    int
	info cm.MessageInfo
}

// early holds the messages that arrived before their receives.
type early struct {
	bytes     chunks.Queue        // whole messages, then the start of one
	messages  fifo.Queue[message] // the whole ones
	unlimited bool
	dropped   int32 // how many whole ones will never be received
}

func (e *early) isEmpty() bool { return e.bytes.Len() == 0 && e.messages.Len() == 0 }

// LiftEarlyLimit lifts the connection's own bound on early messages, but not the budget's. A link
// calls it if its peer has gone, to take in the rest of its buffer and so reach the end of the stream.
func (q *QP) LiftEarlyLimit() {
	q.expectTraffic()
	q.early.unlimited = true
}

// Held returns how many bytes of messages wait for a receive, or for a stream's reader.
func (q *QP) Held() int {
	switch {
	case q.inbox != nil:
		return q.inbox.Unread()
	case q.traffic == nil:
		return 0
	}
	return q.early.bytes.Len()
}

// Full reports whether the sender of early messages should now stop.
func (q *QP) Full() bool { return q.traffic != nil && (q.inflow.full || !q.within(1, 1)) }

// HalfEmpty reports whether a sender that was stopped should go on. Waiting for half the room
// lets it send in batches.
func (q *QP) HalfEmpty() bool { return q.traffic == nil || !q.inflow.full && q.within(1, 2) }

// hasRoom reports whether a segment with n bytes of payload can be held.
func (q *QP) hasRoom(n int) bool {
	return q.Credited || (q.early.unlimited || !q.inflow.full && q.within(n, 1)) && q.Account.Room() > 0
}

// within reports whether n more bytes would keep to that fraction of the bounds.
func (q *QP) within(n, fraction int) bool {
	e, most := &q.early, int(q.MaxEarly)
	if most == 0 || q.member != nil && e.messages.Len() == 0 {
		most = maxEarlyBytes
	}
	return e.isEmpty() || e.bytes.Len()+n <= most/fraction && e.messages.Len() < maxEarlyMessages/fraction
}

// hold keeps the next bytes of a message.
func (q *QP) hold(b []byte) Fault {
	if q.early.isEmpty() {
		q.fallBehind()
	}
	if err := q.early.bytes.Write(b, q.Account); err != nil {
		return BadMemory
	}
	return OK
}

// holdWhole follows a held message's last bytes.
func (q *QP) holdWhole(m message) {
	q.Account.Hold(messageCost)
	q.early.messages.Push(m)
}

// takeHeld fills dst with the oldest bytes, which are a whole message if any is held.
func (q *QP) takeHeld(dst []byte) error {
	if _, err := q.early.bytes.Read(dst); err != nil {
		return err
	}
	if q.early.messages.Len() > 0 {
		q.Account.Hold(-messageCost)
		q.early.messages.Pop()
		q.early.messages.Trim()
	}
	return nil
}

func (q *QP) dropHeld() {
	e := &q.early
	if n := e.messages.Len(); n > 0 {
		q.Account.Hold(-n * messageCost)
		e.dropped += int32(n)
		e.messages = fifo.Queue[message]{}
	}
	e.bytes.Clear()
}
