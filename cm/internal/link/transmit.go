package link

import (
	"cmp"
	"math"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/guard"
	"github.com/wv/wv/internal/list"
)

const (
	// A transfer is light if it and its connection's other unacknowledged ones cost at most lightCost.
	// It then goes before the others, and is not paced.
	lightCost = 16 << 10
	// stalledCost is what each connection may have unacknowledged, however much that is in all, while the
	// peer takes nothing in.
	stalledCost = 128 << 10
	// heavyShare is how often a heavy transfer goes before the light ones.
	heavyShare = 16
	// maxWhole is the most payload that takes the short way.
	maxWhole = 8 << 10
	// maxFill bounds the time for which one call holds the lock.
	maxFill = 1 << 20
)

// sender has the connections that have frames to put, in the order of their turns.
type sender struct {
	control      list.List[conn] // that have any but a transfer's; those go first
	light, heavy list.List[conn]
	// These have a Send that waits for the link's credit. The wanting ones have told the peer.
	starving, wanting list.List[conn]

	turns     uint
	lastHeavy uint64 // the position after the last heavy frame
	surplus   int32  // credit to give back
	touching  *conn  // whose memory is being touched
	out       frame
}

// hasFrames reports whether there may be any to put.
func (l *link) hasFrames() bool {
	return l.control.Len()+l.light.Len()+l.heavy.Len()+l.starving.Len()+l.wanting.Len() > 0 || l.hasOwnFrames()
}

func (l *link) hasOwnFrames() bool {
	return l.ackDue || l.askDue || l.hasOwnControl()
}

func (l *link) hasOwnControl() bool {
	return l.retirementDue || l.noteDue || l.surplus > 0 || l.notices.Len() > 0 || l.credit.due(l.open)
}

// fill puts frames for as long as there is room for them, within bounds.
func (l *link) fill() {
	for l.alive() && l.hasFrames() {
		if err := guard.Do(l.putFrames); err == nil {
			return
		}
		l.onFault()
	}
}

// onFault follows one in a transfer's buffer, or in shared memory that has no page yet.
func (l *link) onFault() {
	c := l.touching
	if c == nil {
		l.fail(errNoPage)
		return
	}
	l.touching = nil
	c.QP.Fail(soft.BadMemory)
	c.QP.Sent(false)
	c.review()
}

// putAtOnce is the short way for small transfers that are just posted, and have nothing to wait behind. It
// reports whether that was all that c had to put.
func (c *conn) putAtOnce() (all bool) {
	l := c.link
	if c.queue != nil || l.control.Len() > 0 || c.wanted.pending || c.wanted.invited > 0 || !l.alive() {
		return false
	}
	start := l.sent
	l.touching = c
	if err := guard.Do(c.putWholes); err != nil {
		l.onFault()
		return false
	}
	l.touching = nil
	if l.sent != start {
		c.lastFrame, c.lastWhole, l.owed, l.spoken = l.sent, l.sent, l.sent, l.sent
		l.handovers.Push(handover{c, c.QP.Issued(), l.sent})
		l.touch()
	}
	return c.QP.Idle()
}

// putWholes leaves a transfer that would use up any credit to takeTurn, which asks for more.
func (c *conn) putWholes() {
	l := c.link
	if c.lastFrame <= l.acked {
		c.recently = 0
	}
	for op := c.QP.NextWhole(); op != nil; op = c.QP.NextWhole() {
		n := len(op.Buf)
		if n > maxWhole {
			return
		}
		price, size := cost(n), frameSize(n)
		if op.Kind == cm.OpSend && price >= min(c.credit, l.credit.credit) || c.recently+price > lightCost && !l.takesMore() {
			return
		}
		room := l.wire.Room(size)
		if room == nil {
			return
		}
		payload := room[HeaderSize:][:n]
		copy(payload, op.Buf)
		h := header{first: firstWord(kindSend, flagLast, n, c.number)}
		if op.Kind == cm.OpSend {
			c.credit, l.credit.credit = c.credit-price, l.credit.credit-price
		} else {
			h = header{firstWord(kind(soft.Write), flagLast, n, c.number), op.Remote.Addr, uint64(op.Remote.Key)}
		}
		l.commit(room, h, payload)
		l.copiedBytes += int64(n)
		c.recently = min(c.recently+price, stalledCost)
		c.QP.TakeWhole(op)
	}
}

// takesMore reports whether a heavy frame may go without waiting for its turn.
func (l *link) takesMore() bool { return l.heavy.Len() == 0 && l.sent-l.acked < uint64(l.pacer.limit) }

func (l *link) putFrames() {
	for stop := l.sent + maxFill; l.putControl(); {
		c := l.nextTurn()
		if c == nil {
			break
		}
		if l.sent >= stop {
			l.due = true
			break
		}
		if room := c.takeTurn(); !room {
			break
		}
	}
	if l.ackDue && (l.unsaid == 0 || l.resumer.owesReceipt()) || l.askDue {
		l.putAck()
	}
}

func (l *link) putAck() {
	room, f := l.nextFrame(0)
	if l.resumer != nil {
		room = l.resumer.nextReceipt(f)
	}
	if room != nil {
		f.kind = kindAck
		l.put(room, f)
	}
}

// nextFrame returns room for a frame with that much payload, or nil, and a blank frame.
func (l *link) nextFrame(payload int) (room []byte, f *frame) {
	room = l.wire.Room(frameSize(payload))
	// A wire that stays full is no traffic, but its peer's silence has to be timed.
	if room != nil || l.quietSince == 0 && l.awaitsPeer() {
		l.touch()
	}
	l.out = frame{}
	return room, &l.out
}

// put commits a frame whose payload is in place.
func (l *link) put(room []byte, f *frame) {
	if l.askDue {
		l.askDue = false
		f.flags |= flagAsk
	}
	l.commit(room, f.header(), f.Payload)
	f.Payload = nil
	if f.kind != kindAck || f.flags&flagAsk != 0 {
		l.spoken = l.sent
	}
}

// commit adds what every frame has.
func (l *link) commit(room []byte, h header, payload []byte) {
	if l.traits.Checked && len(payload) > 0 {
		h.key |= uint64(payloadCRC(payload)) << 32
	}
	size := frameSize(len(payload))
	end := l.sent + uint64(size)
	if l.pacer.asks(end) {
		l.pacer.ask(end, l.acked, l.t.now)
		h.first |= firstWord(0, flagAsk, 0, 0)
	}
	if l.unsaid == 0 && l.credit.holdsOnly(l.resumer.charged()) {
		h.first |= firstWord(0, flagClear, 0, 0)
	}
	h.put(room, l.sent, l.acknowledge())
	l.wire.Commit(size)
	l.sent = end
}

// putFor is put for one of c's frames.
func (c *conn) putFor(room []byte, f *frame) {
	l := c.link
	f.number = c.number
	l.put(room, f)
	c.lastFrame, l.owed = l.sent, l.sent
}

// putControl puts the frames that need no credit, and reports whether there was room for all.
func (l *link) putControl() bool {
	for {
		c, wants := l.control.Front(), l.credit.withheld && l.credit.credit <= 0 && l.starving.Len() > 0
		own := l.hasOwnControl()
		if c == nil && !own && !wants {
			return true
		}
		room, f := l.nextFrame(l.t.PrivateData)
		switch {
		case room == nil:
			return false
		case own:
			l.nextOwn(f, room[HeaderSize:])
			l.put(room, f)
		case c != nil:
			c.putControl(room, f)
		default:
			c = l.starving.Front()
			c.nextWant(f)
			c.putFor(room, f)
			c.moveTo(&l.wanting)
		}
	}
}

func (l *link) nextOwn(f *frame, room []byte) {
	switch {
	case l.noteDue:
		f.kind, f.Payload, l.noteDue = kindNote, room[:copy(room[:l.t.PrivateData], l.note)], false
	case l.retirementDue:
		f.kind, f.Key, f.flags, l.retirementDue = kindRetire, l.lastSeen, flagAsk, false
	case l.notices.Len() > 0:
		l.nextNotice(f, room)
	case l.surplus > 0:
		n := l.credit.surplus()
		f.kind, f.Key, l.surplus = kindReturn, uint32(n), 0
		l.credit.credit -= n
	default:
		l.credit.next(f, l.open)
	}
}

// putControl puts c's next frame that is no transfer's, if it still has one.
func (c *conn) putControl(room []byte, f *frame) {
	c.link.control.Remove(&c.control)
	switch {
	case c.owed != 0:
		c.nextHandshake(f)
		f.Payload = room[HeaderSize:][:copy(room[HeaderSize:], f.Payload)]
	case c.QP.Closed():
		c.nextEnd(f)
	case c.creditDue():
		c.nextCredit(f)
	case !c.asked.pending:
		return
	default:
		if invited := c.nextInvitation(f); !invited {
			return
		}
	}
	c.putFor(room, f)
	if c.stage == closed {
		c.needControl()
	}
	c.review()
}

func (c *conn) nextEnd(f *frame) {
	f.kind, f.Offset = kindEnd, c.QP.Counts()
	if c.QP.Failed() {
		f.kind, f.Key = kindTerminate, uint32(c.QP.Fault())
	}
	if c.QP.Unsettled() {
		f.flags = flagAsk
	}
	c.hangUp()
}

// schedule puts a live connection in the queue for its next transfer, or in none.
func (c *conn) schedule() {
	l := c.link
	c.holdBack()
	switch {
	case c.queue == &l.light || c.queue == &l.heavy:
	case c.QP.Pending():
		if _, size := c.QP.Peek(); c.isLight(size) {
			c.moveTo(&l.light)
		} else {
			c.moveTo(&l.heavy)
		}
	case !c.QP.SendsHeld || c.credit <= 0 || c.QP.NextSend() < 0:
		c.moveTo(nil)
	case c.wanted.pending:
		c.moveTo(&l.wanting)
	default:
		c.moveTo(&l.starving)
	}
}

// moveTo leaves c its place if it is in that queue already.
func (c *conn) moveTo(queue *list.List[conn]) {
	if c.queue == queue {
		return
	}
	if c.queue != nil {
		c.queue.Remove(&c.turn)
	}
	c.queue = queue
	if queue != nil {
		queue.PushBack(&c.turn, c)
	}
}

// isLight reports whether a transfer of which that much is left goes unpaced.
func (c *conn) isLight(size int) bool {
	recently := int(c.recently)
	if c.lastFrame <= c.link.acked {
		recently = 0
	}
	return recently+size <= lightCost || c.link.stalled && recently < stalledCost
}

// takesHeavy reports whether the pacer lets a heavy frame go. One always may, so light ones cannot starve them.
func (l *link) takesHeavy() bool {
	return l.sent-l.acked < uint64(l.pacer.limit) || l.lastHeavy <= l.acked
}

// nextTurn returns nil if no connection may put a transfer's frame now.
func (l *link) nextTurn() *conn {
	l.turns++
	if l.light.Len() > 0 && l.turns%heavyShare != 0 || !l.takesHeavy() {
		return l.light.Front()
	}
	if l.credit.credit > 0 && l.wanting.Len()+l.starving.Len() > 0 {
		return cmp.Or(l.wanting.Front(), l.starving.Front())
	}
	if l.heavy.Len() > 0 {
		return l.heavy.Front()
	}
	return l.light.Front()
}

// takeTurn puts some frames of c's transfers, and reports whether the wire had room.
func (c *conn) takeTurn() (room bool) {
	l, start, issued := c.link, c.link.sent, c.QP.Issued()
	l.touching, room = c, true
	holds := false
	for stride := l.pacer.stride(); room && l.sent-start < uint64(stride); {
		sendable := c.holdBack()
		if !c.QP.Pending() {
			break
		}
		kind, size := c.QP.Peek()
		light := c.isLight(size)
		if !light && !l.takesHeavy() {
			break
		}
		finishes := kind == soft.Send && size == 0 && c.QP.Streams()
		holds = holds || finishes && l.traits.Resets && c.lastWhole > l.acked
		size = min(size, stride, l.traits.MaxPayload)
		if kind == soft.Send {
			size = min(size, sendable)
		}
		room = c.putSegment(size, finishes, holds)
		if room && !light {
			l.lastHeavy = l.sent
		}
	}
	l.touching = nil
	c.QP.SentUpTo(0)
	if now := c.QP.Issued(); now > issued && holds {
		l.closers.Push(handover{c, now, l.sent})
	} else if now > issued {
		l.handovers.Push(handover{c, now, l.sent})
	}
	if room || l.sent != start {
		c.moveTo(nil)
	}
	c.review()
	return room
}

// putSegment puts a frame with at most size bytes of the pending transfer, and reports whether there was room.
//
// If that finishes a stream, its process may exit as soon as it succeeds. So it is held until the
// bytes before it are out of reach of a reset.
func (c *conn) putSegment(size int, finishes, held bool) bool {
	l := c.link
	room, f := l.nextFrame(size)
	if room == nil {
		return false
	}
	if ok := c.QP.Next(&f.Segment, room[HeaderSize:][:size], math.MaxInt); !ok {
		return true
	}
	f.kind = kind(f.Kind)
	switch {
	case finishes:
		f.kind, f.Key, c.finished = kindFinish, 0, c.Corked
		if c.Corked {
			f.Key = 1
		}
		if held {
			f.flags = flagAsk
		}
	case f.kind == kindSend:
		c.spend(f)
	case f.kind == kindRead || f.Kind == soft.AtomicRequest:
		l.ownReads.request(&c.ownReads)
	case f.Kind == soft.ReadResponse || f.Kind == soft.AtomicResponse:
		l.peerReads.answer(&c.peerReads, f)
	}
	if c.lastFrame <= l.acked {
		c.recently = 0
	}
	c.recently = min(c.recently+cost(len(f.Payload)), stalledCost)
	if f.Kind <= soft.ReadResponse {
		l.copiedBytes += int64(len(f.Payload))
	}
	whole := f.Last && f.Kind <= soft.Write
	c.putFor(room, f)
	if whole {
		c.lastWhole = l.sent
	}
	return true
}
