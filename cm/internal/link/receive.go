package link

import (
	"strings"

	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/guard"
)

// maxWoken returns how many connections one run of frames serves. It is only a part of a crowd, so that the peer can
// work on their answers meanwhile. Their goroutines run while their memory is still in the cache, and fit in the processor's own queue.
func (l *link) maxWoken() int { return min(max(l.open/4, 32), 128) }

// receiver is the state of the link's input.
type receiver struct {
	need     int // the size of the next frame if only a part of it has come, and otherwise of a header
	in       frame
	consumed uint64 // the position that the wire has been told of

	// What the last run of frames has had.
	messages int  // frames that make work for the application
	changes  int  // from one connection to another
	served   bool // a frame for which no waiter of this side polls
}

// receive takes in what has arrived, and reports whether there was any. If it is patient, it stops at a
// message that has no receive yet, which spares that a copy. It may release the lock meanwhile.
func (l *link) receive(patient bool) (took bool) {
	if l.reading || !l.alive() {
		return false
	}
	before, sleepers := l.taken, l.source.Sleepers()
	several := sleepers > 1 || sleepers == 1 && l.polled
	l.reading = true
	var err error
	if fault := guard.Do(func() { err = l.takeRun(patient) }); fault != nil {
		l.onFault()
		l.due = true
	}
	l.reading = false
	l.signalIdle()
	if err != nil {
		l.fail(err)
	}
	if l.taken == before {
		return err != nil
	}
	l.in.Payload = nil
	l.touch()
	l.burst.heard(l.messages)
	l.reviewCrowd(several)
	if l.lingering.Len() > 0 {
		l.settleAcknowledged()
	}
	l.due = l.due || l.retiring || l.hasFrames()
	return true
}

// takeRun takes one input. On a costly wire it adds a crowd's further messages, so that one can answer them all.
func (l *link) takeRun(patient bool) error {
	const maxRun = 32 << 10
	for start := l.taken; ; {
		before := l.taken
		err := l.takeIn(patient, before == start)
		if err != nil || !l.traits.Costly || l.crowded == 0 || l.taken == before || l.taken-start >= maxRun || !l.alive() {
			return err
		}
	}
}

func (l *link) takeIn(patient, beginsRun bool) error {
	in, err := l.wire.Input(l.need, &l.mu)
	if err != nil && l.resumer != nil {
		return l.resumer.fatal(err)
	}
	if len(in) == 0 || !l.alive() {
		return err
	}
	l.need = HeaderSize
	if beginsRun {
		l.messages, l.changes, l.served = 0, 0, false
	}
	defer l.consume()
	for f := &l.in; len(in) > 0; in = in[frameSize(f.length):] {
		need := HeaderSize
		if len(in) >= HeaderSize {
			if intact := f.getHeader(in, l.taken); !intact {
				return l.damaged("frame header")
			}
			need = frameSize(f.length)
		}
		if len(in) < need {
			l.need = need
			if !l.traits.Stream {
				return BadInput("frame length")
			}
			return err
		}
		if l.changes >= l.maxWoken() {
			l.due = true
			return nil
		}
		c := l.find(f.number)
		if patient && l.messages > 0 && f.kind == kindSend && c != nil && !c.QP.HasReceive() && !c.findReceive(f) {
			l.due = true
			return nil
		}
		f.Payload = in[HeaderSize:][:f.length:f.length]
		if l.traits.Checked && f.length > 0 && payloadCRC(f.Payload) != f.crc {
			return l.damaged("frame, whose CRC is wrong")
		}
		if err := l.take(c, f); err != nil {
			return err
		}
	}
	return nil
}

// damaged returns the error that ends the link, or nil if only its wire is given up.
func (l *link) damaged(what string) error {
	err := BadInput(what)
	if l.resumer == nil {
		return err
	}
	return l.resumer.damaged(err)
}

func (l *link) consume() {
	l.wire.Consume(int(l.taken - l.consumed))
	l.consumed = l.taken
}

// find returns nil for a connection that is forgotten.
func (l *link) find(number uint32) *conn {
	if number == 0 {
		return nil
	}
	if l.recent == nil || l.recent.number != number {
		l.recent = l.conns[number]
		l.changes++
	}
	return l.recent
}

func (c *conn) findReceive(f *frame) bool {
	return c.Phase == soft.Open && !c.QP.Closed() && c.QP.FindReceive(f.Last)
}

// take handles one frame, which is c's unless that is nil.
func (l *link) take(c *conn, f *frame) error {
	if f.ack != uint32(l.acked) {
		if err := l.onAck(f.ack); err != nil {
			return err
		}
	}
	if f.flags&flagClear != 0 {
		l.cleared = l.acked
	}
	l.taken += uint64(frameSize(f.length))
	asks := f.flags&flagAsk != 0
	l.owesAck, l.ackDue = l.owesAck || asks || f.kind != kindAck, l.ackDue || asks
	if f.kind == kindSend && f.flags&flagInvited == 0 {
		if err := l.credit.charge(f, l.open); err != nil {
			return err
		}
	}
	if f.Kind <= soft.ReadResponse {
		l.copiedBytes += int64(f.length)
	}
	switch {
	case f.kind >= kindAck:
		return l.takeOwn(c, f)
	case f.kind == kindRequest:
		data, err := l.privateData(f)
		if err != nil {
			return err
		}
		l.consume() // first, so that the client never repeats a request that was seen
		l.messages, l.served = l.messages+1, true
		return l.onRequest(f, data)
	case c != nil && c.hasPeersOffer() && (f.kind == kindSend || f.kind == kindFinish):
		// It could complete the receive, or end the grant, that the device is using.
		return BadInput("message, before the outcome of its offer")
	case c != nil && f.kind == kindSend && c.Phase == soft.Open:
		return c.takeSend(f)
	case c != nil:
		err := c.take(f)
		c.review()
		return err
	case f.number == 0 || f.number > l.last:
		return BadInput("connection number")
	}
	return nil
}

func (l *link) takeOwn(c *conn, f *frame) error {
	switch f.kind {
	case kindAck:
		l.resumer.onReceipt(f.Offset)
		return nil
	case kindLinkCredit:
		return l.credit.onCredit(f.Key)
	case kindReturn:
		return l.credit.onReturn(f.Key)
	case kindNote:
		l.note = strings.Map(printable, string(f.Payload[:min(len(f.Payload), l.t.PrivateData)]))
		return nil
	case kindRetire:
		return l.onRetire(f.Key)
	case kindOffer, kindRecall, kindOutcome:
		return l.takeNotice(c, f)
	}
	return BadInput("frame kind")
}

func (c *conn) takeSend(f *frame) error {
	if err := c.charge(f); err != nil {
		return err
	}
	l, placed := c.link, false
	if f.flags&(flagLast|flagImmediate|flagInvalidates) == flagLast && f.Offset == 0 {
		l.touching = c
		placed = c.QP.ReceiveWhole(f.Payload)
		l.touching = nil
	}
	if !placed {
		c.QP.Deliver(&f.Segment)
	}
	if f.flags&flagStarved != 0 {
		c.grow()
	}
	if f.Last {
		l.messages++
	}
	c.reviewReceiving()
	return nil
}

func (c *conn) take(f *frame) error {
	l := c.link
	switch {
	case f.kind >= kindAccept && f.kind <= kindRefuse:
		l.messages, l.served = l.messages+1, true
		return c.onAnswer(f)
	case c.Phase == soft.Open:
	case f.kind == kindEnd && c.Phase != soft.AwaitingReply:
		c.end(cmerr.ErrGaveUp)
		return nil
	default:
		return BadInput("frame, before the handshake's end")
	}

	switch f.kind {
	case kindFinish:
		if c.streamEnded { // It takes no credit, so there may be only one.
			return BadInput("second end of a stream")
		}
		c.streamEnded, c.finishing, c.asked = true, f.Key == 1, want{}
		f.Segment = soft.Segment{Kind: soft.Send, Last: true}
	case kindTerminate:
		c.QP.Deliver(&soft.Segment{Kind: soft.Status, Offset: f.Offset})
		f.Fault = soft.Fault(f.Key)
	case kindCredit:
		return c.onCredit(f.Key)
	case kindWant:
		c.onWant(f)
		return nil
	case kindInvite:
		c.onInvitation(f)
		return nil
	case kindEnd:
	case kind(soft.ReadResponse), kind(soft.AtomicResponse):
		l.ownReads.answer(&c.ownReads, f)
	case kindRead, kind(soft.AtomicRequest):
		if err := c.admitRead(); err != nil {
			return err
		}
		l.served = true
	case kind(soft.Write):
		l.served = true
	default:
		return BadInput("frame kind")
	}
	if f.Last || f.kind == kindEnd {
		l.messages++
	}
	c.QP.Deliver(&f.Segment)
	return nil
}

// printable keeps a peer's text inert.
func printable(r rune) rune {
	if r < ' ' || r > '~' {
		return '?'
	}
	return r
}
