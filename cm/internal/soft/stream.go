package soft

import (
	"io"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
)

// inflow is the state of a stream that arrives in an inbox.
type inflow struct {
	full    bool
	overrun int32 // the bytes that have come since the inbox was full
	ended   bool
}

// RecvStream implements [cm.ID].
func (c *Conn) RecvStream(in cm.Inbox) (cm.Stream, error) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	c.QP.inbox = in
	if c.QP.closed {
		c.QP.cutStream()
	}
	return c.Link, nil
}

// Resume implements [cm.Stream].
func (c *Conn) Resume() {
	c.WithQP(func(q *QP) {
		q.expectTraffic()
		q.inflow.full, q.inflow.overrun = false, 0
	})
}

// Cork implements [cm.Stream].
func (c *Conn) Cork() {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	c.Corked = true
}

// Recall implements [cm.Stream] for a link that keeps no borrowed buffer while Mu is free.
func (c *Conn) Recall() { c.WithQP((*QP).Recall) }

// Streams reports whether messages go to an inbox.
func (q *QP) Streams() bool { return q.inbox != nil }

// Recall replaces the buffers of the pending Sends by copies.
func (q *QP) Recall() {
	if q.traffic == nil {
		return
	}
	var fault error
	own := func(b *[]byte) {
		clone, err := guard.Clone(*b)
		if err != nil {
			fault = err
		}
		*b = clone
	}
	own(&q.sendRest)
	for i := range q.sends.Len() {
		if op := *q.sends.At(i); op.Kind == cm.OpSend {
			own(&op.Buf)
			for j := range op.More {
				own(&op.More[j].Buf)
			}
		}
	}
	if fault != nil {
		q.Fail(BadMemory)
	}
}

// inboxHasRoom is hasRoom for a stream.
func (q *QP) inboxHasRoom(n int) bool {
	return !q.inflow.full || int(q.inflow.overrun)+n <= int(q.Slack)
}

// deliverToInbox gives a segment of a Send to the inbox.
func (q *QP) deliverToInbox(s *Segment) Fault {
	f := &q.inflow
	switch {
	case f.ended || s.Immediate:
		return BadOpcode
	case s.Last && s.Offset == 0 && len(s.Payload) == 0:
		f.ended = true
		q.inbox.End(io.EOF)
		return OK
	case f.full:
		f.overrun += int32(len(s.Payload))
	}
	full, err := q.inbox.Put(s.Payload)
	if err != nil {
		return BadMemory
	}
	if full && !f.full {
		f.full = true
		q.fallBehind()
	}
	return OK
}

// cutStream tells the inbox, if there is one, that the connection has ended.
func (q *QP) cutStream() {
	if q.inbox != nil {
		q.inbox.End(q.Err())
	}
}
