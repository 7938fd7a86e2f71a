package soft

import (
	"io"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
)

// inflow is the state of a stream that arrives in an inbox.
type inflow struct{ begun, full, ended bool }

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
		q.inflow.full = false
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
		q.recalled += len(clone)
		q.Account.Hold(len(clone))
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

// forgetRecalled follows the completion of every pending Send.
func (q *QP) forgetRecalled() {
	if q.recalled != 0 {
		q.Account.Hold(-q.recalled)
		q.recalled = 0
	}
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
	case !f.begun:
		f.begun = true
		q.inbox.Charge(q.Account)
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
