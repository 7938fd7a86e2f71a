package link

import (
	"time"

	"github.com/wv/wv/cm/internal/linger"
	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/internal/list"
)

// Every frame says up to which position its sender has taken frames in. That one number confirms
// delivery, ends lingering, and paces the link. It goes with a side's own frames, at once if the
// peer has asked, and otherwise at the next tick.
//
// A closed connection discards what still comes for it. So the number is not advanced while any has yet to
// put its end, which says exactly what it has received, and has the last word.

// progressInterval keeps a busy link from going through its lingering connections often.
const progressInterval = 500 * time.Millisecond

// delivery is how far the frames have come, in both directions.
type delivery struct {
	// Positions of this side's frames, each at most the one before it: they are put, have left this
	// process, would survive its exit, and are acknowledged.
	sent, left, safe, acked uint64
	cleared                 uint64 // acknowledged by a peer that held none of the messages
	spoken                  uint64 // after the last that wants an acknowledgement
	owed                    uint64 // after the last of a connection

	taken, told uint64 // of the peer's frames
	owesAck     bool   // the peer has not been told of all that wants it
	ackDue      bool   // and is to be told now
	askDue      bool   // this side is to ask, even if it has no other frame
	unsaid      int    // how many closed connections have yet to put their end

	handovers fifo.Queue[handover] // that wait to have left
	closers   fifo.Queue[handover] // that wait to be safe
	lingering list.List[conn]
}

// handover is the transfers of a connection that succeed when the frames before a position have left.
type handover struct {
	conn     *conn
	issued   uint64 // see [soft.QP.Issued]
	position uint64
}

// acknowledge returns the number for the next frame.
func (d *delivery) acknowledge() uint32 {
	if d.unsaid == 0 {
		d.told, d.owesAck, d.ackDue = d.taken, false, false
	}
	return uint32(d.told)
}

// onAck comes before the rest of its frame, which may be the answer to a Send that has yet to succeed.
func (l *link) onAck(ack uint32) error {
	acked := l.acked + uint64(ack-uint32(l.acked))
	if acked > l.sent {
		return BadInput("acknowledgement")
	}
	l.acked, l.safe = acked, max(l.safe, acked)
	l.haveLeft(acked)
	if l.pacer.answered(acked) {
		l.pacer.adapt(acked, l.t.now())
	}
	if l.stalled {
		l.answers()
	}
	return nil
}

// haveLeft lets the transfers succeed whose frames lie before that position.
func (l *link) haveLeft(position uint64) {
	l.left = max(l.left, position)
	if !l.traits.Resets {
		l.safe = l.left
	}
	handOver(&l.handovers, l.left)
	if l.closers.Len() > 0 {
		handOver(&l.closers, l.safe)
	}
}

func handOver(q *fifo.Queue[handover], position uint64) {
	for q.Len() > 0 && q.At(0).position <= position {
		h := q.Pop()
		h.conn.QP.SentUpTo(h.issued)
	}
}

// reviewSafety asks the wire what the peer's host has, which it may even if the peer is stopped. Where that
// cannot be known, a peer that does not answer is not waited for.
func (l *link) reviewSafety() {
	if n := l.wire.Unconfirmed(); n >= 0 {
		l.safe = max(l.safe, l.left-min(uint64(n), l.left))
	} else if l.mute {
		l.safe = l.left
	}
	l.haveLeft(l.left)
}

// A connection that ends before the peer has acknowledged its transfers lingers until it has. That takes one
// round trip, since the peer's link takes frames in whatever its application does. Giving up only ends the
// wait: the link still sends what it has.

// lingerer is a connection's place among those that linger.
type lingerer struct {
	linger.Entry
	member list.Node[conn] // in link.lingering
}

// confirm tells the queue pair if the peer has acknowledged all its transfers.
func (c *conn) confirm() {
	if c.lastWhole <= c.link.acked {
		c.QP.Confirm()
	}
}

// isDelivered reports whether there is no more to wait for. A peer that held the messages may have dropped them
// since, so its answer to the end is awaited unless it has stopped answering.
func (c *conn) isDelivered() bool {
	l := c.link
	return c.lastWhole <= l.cleared || c.stage == hungUp && c.lastFrame <= l.acked || l.stalled && c.lastWhole <= l.acked
}

// linger follows the queue pair's closing.
func (c *conn) linger() {
	if c.isDelivered() {
		c.QP.Confirm()
	}
	if c.QP.Unsettled() {
		c.link.expectProgress()
		c.lingerer = &lingerer{Entry: linger.Entry{Wake: c.wake}}
		c.link.lingering.PushBack(&c.lingerer.member, c)
		c.t.lingering.Add(&c.lingerer.Entry)
	}
}

func (c *conn) stopLingering() {
	if c.lingerer != nil {
		c.link.lingering.Remove(&c.lingerer.member)
		c.t.lingering.Remove(&c.lingerer.Entry)
		c.lingerer = nil
	}
}

// wake takes c.Mu.
func (c *conn) wake() {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if c.lingerer == nil {
		return
	}
	if reason := c.t.lingering.Err(&c.lingerer.Entry); reason != nil {
		c.settle(reason)
		c.link.kick()
	}
}

// settle ends the lingering. What is not acknowledged is lost, for that reason.
func (c *conn) settle(reason error) {
	c.confirm()
	c.QP.Abandon(reason)
	c.stopLingering()
	c.reviewEnd()
}

// settleAcknowledged follows a run of frames. They linger in about the order of their transfers, and
// reviewLingering finds the others.
func (l *link) settleAcknowledged() {
	for c := l.lingering.Front(); c != nil && c.isDelivered(); c = l.lingering.Front() {
		c.settle(nil)
	}
}

// expectProgress comes before a wait for the peer begins, so that earlier acknowledgements do not prolong that.
func (l *link) expectProgress() {
	if l.lingering.Len() == 0 && l.farewell == nil {
		l.ackedByThen = l.acked
	}
}

// reviewLingering looks at them all. New acknowledgements are progress, and bring every one's transfers nearer.
func (l *link) reviewLingering(progress bool) {
	if l.farewell != nil && progress {
		l.t.closing.Progress(l.farewell)
	}
	for _, c := range l.lingering.Values() {
		if c.isDelivered() {
			c.settle(nil)
		} else if progress {
			l.t.lingering.Progress(&c.lingerer.Entry)
		}
	}
}
