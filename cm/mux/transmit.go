package mux

import (
	"encoding/binary"
	"math"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/guard"
)

const (
	// minTurn is the room that a connection's turn needs: enough for its handshake, a credit and
	// its last segments.
	minTurn = maxPrivateData + 4*frameHeader
	// maxChain is how many messages share a Post, and so perhaps a system call.
	maxChain = sendBuffers / 2
)

// transmit sends what there is room for. If something is left, a completion is bound to follow.
func (l *link) transmit() {
	if l.listener != nil && l.consumed == 0 {
		return // the client may have no receives yet
	}
	for chain := l.nextChain(); chain != nil; chain = l.nextChain() {
		l.post(chain)
	}
}

func (l *link) nextChain() (first *cm.Op) {
	next := &first
	for range l.t.chain {
		op := l.nextMessage()
		if op == nil {
			break
		}
		*next, next = op, &op.Next
	}
	return first
}

// nextMessage returns nil if there is nothing to send, or no room for it.
func (l *link) nextMessage() *cm.Op {
	if !l.canPost() {
		return nil
	}
	b := &l.out[l.posted%sendBuffers]
	b.bytes = binary.BigEndian.AppendUint64(b.bytes[:0], l.consumed)
	l.fill(&b.message)
	first := l.listener == nil && l.posted == 0
	if len(b.bytes) == messageHeader && !l.ackDue() && !first {
		return nil
	}
	l.posted++
	l.reported = l.consumed
	b.op.Buf, b.op.Next = b.bytes, nil
	return &b.op
}

// fill gives the ready connections their turns. One with more to send than fits goes to the back.
func (l *link) fill(m *message) {
	if l.retirement != nil {
		m.put(l.retirement)
		l.retirement = nil
	}
	for len(m.room()) >= minTurn {
		c := l.nextReady()
		if c == nil {
			return
		}
		c.Mu.Lock()
		if c.link == l {
			c.queued = false
			c.takeTurn(m)
		}
		c.Mu.Unlock()
	}
}

func (c *conn) takeTurn(m *message) {
	l := c.link
	if c.number == 0 {
		if admitted := l.admit(c); !admitted {
			return
		}
	}
	c.putHandshake(m)
	c.putCredit(m)
	if c.maySend() {
		c.putTransfers(m)
	} else if c.QP.Closed() && !c.hungUp {
		c.putLastSegments(m)
	}
	l.reactOnLink(c)
}

func (c *conn) maySend() bool {
	if c.inFlight || !c.QP.Pending() {
		return false
	}
	kind, _ := c.QP.Peek()
	return kind != soft.Send || c.credit > 0
}

// putTransfers copies segments to m. A transfer that ends there succeeds only when the transport
// underneath has the message, so that it outlives this process as it would without a link.
func (c *conn) putTransfers(m *message) {
	c.QP.QueueStatusIfChanged()
	if err := guard.Do(func() { c.putSegments(m) }); err != nil {
		c.QP.Fail(soft.BadMemory)
	}
	c.inFlight = !c.QP.Closed() && c.QP.Finishing()
	if c.inFlight {
		m.finishing = append(m.finishing, c)
	} else {
		c.QP.Sent(!c.QP.Closed())
	}
}

func (c *conn) putSegments(m *message) {
	f := frame{number: c.number}
	for room := m.room(); len(room) >= soft.AtomicRequestSize && c.maySend(); room = m.room() {
		if kind, _ := c.QP.Peek(); kind == soft.Send {
			room = room[:min(len(room), int(c.credit))]
		}
		if ok := c.QP.Next(&f.Segment, room, math.MaxInt); !ok {
			return
		}
		if f.Kind == soft.Send {
			c.credit -= cost(&f.Segment)
		}
		f.kind, f.starved = kind(f.Kind), c.credit <= 0
		m.put(&f)
	}
}

func (c *conn) putLastSegments(m *message) {
	for s := range c.QP.LastSegments {
		m.put(&frame{kind: kind(s.Kind), number: c.number, Segment: s})
	}
	c.lastMessage = c.link.posted
	c.hangUp()
}

// haveLeft lets the transfers succeed that end in the link's first n messages.
func (l *link) haveLeft(n uint64) {
	for ; l.left < n; l.left++ {
		b := &l.out[l.left%sendBuffers]
		for _, c := range b.finishing {
			c.Mu.Lock()
			if c.inFlight {
				c.inFlight = false
				c.QP.Sent(true)
				l.reactOnLink(c)
			}
			c.Mu.Unlock()
		}
		clear(b.finishing)
		b.finishing = b.finishing[:0]
	}
}
