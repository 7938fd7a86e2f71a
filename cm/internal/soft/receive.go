package soft

import (
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
)

// Deliver takes one segment from the peer, and keeps no reference to it. It returns false if
// there is no room for another early message: the link then stops reading, and offers the
// same segment again once there are new receives.
//
// A closed queue pair heeds only marks and a Terminate.
func (q *QP) Deliver(s *Segment) (taken bool) {
	if s.Kind >= Status {
		q.deliverMark(s)
		return true
	}
	if q.Peer == Unknown {
		q.Peer = Stock
	}
	if s.Kind == Terminate {
		q.deliverTerminate(s.Fault)
	}
	if q.closed {
		return true
	}
	q.expectTraffic()
	var fault Fault
	switch s.Kind {
	case Send:
		if fits := q.fits(s); !fits {
			return false
		}
		fault = q.deliverSend(s)
	case Write:
		fault = q.deliverWrite(s)
	case ReadRequest:
		fault = q.deliverReadRequest(s)
	case AtomicRequest:
		fault = q.deliverAtomicRequest(s)
	case AtomicResponse:
		fault = q.deliverAtomicResponse(s)
	default:
		fault = q.deliverReadResponse(s)
	}
	if fault != OK {
		q.Fail(fault)
	}
	return true
}

// deliverTerminate also serves a closed queue pair. A peer that gives up within a batch wants no more, as
// one that ends in order does. But that excuses no bytes of a stream, since a listener that closes
// ends the streams which nobody has read in the same way.
func (q *QP) deliverTerminate(fault Fault) {
	cause := fmt.Errorf("terminated by the peer: %w", fault.Err())
	q.peerEnded, q.peerDone = true, q.Peer != Marking // a wv peer waits to hear what has arrived
	if fault == Aborted && q.inbox == nil {
		q.Abandon(fmt.Errorf("%w: %w", cm.ErrDiscarded, cause))
	} else {
		q.Abandon(cause)
	}
	q.End(cause)
}

// fits reports whether a segment of a Send can be taken now.
func (q *QP) fits(s *Segment) bool {
	if q.inbox == nil {
		if found := q.FindReceive(s.Last); found || !q.Early {
			return true
		}
	}
	return q.hasRoom(len(s.Payload)) || q.inbox != nil && len(s.Payload) == 0 || q.Insist() > 0
}

// Insist is for a message of which no more can be held. It returns how many of its bytes would go
// straight to the user, which is all for a receive. If there is no receive or reader yet, the owner's
// WithQP or Post follows when there may be one.
func (q *QP) Insist() int {
	q.expectTraffic()
	switch {
	case q.closed:
		return 0
	case q.inbox != nil:
		return q.inbox.Wanted()
	case q.member != nil && q.recvs.Len() == 0 && q.early.messages.Len() == 0:
		q.member.insists = true
		q.refill()
	}
	if q.recvs.Len() == 0 {
		return 0
	}
	return maxMessage
}

// Target returns the place for n bytes of s's payload, or nil if that is not a transfer's
// buffer with room for them. A link that reads them straight there delivers that slice.
func (q *QP) Target(s *Segment, n int) []byte {
	var rest []byte
	switch {
	case q.closed || q.traffic == nil:
	case s.Kind == Send && q.recvs.Len() > 0 && s.Offset == uint64(q.recvOffset):
		rest = (*q.recvs.At(0)).Buf[q.recvOffset:]
	case s.Kind == ReadResponse && q.awaitsRead() && s.Key == SinkKey && s.Offset == uint64(q.readOffset):
		rest = (*q.reads.At(0)).Buf[q.readOffset:]
	}
	if len(rest) < n {
		return nil
	}
	return rest[:n]
}

// place copies a payload to a user's memory, unless it is there.
func place(dst, payload []byte) Fault {
	if len(payload) == 0 || &dst[0] == &payload[0] {
		return OK
	}
	if _, err := guard.Copy(dst, payload); err != nil {
		return BadMemory
	}
	return OK
}

func (q *QP) deliverWrite(s *Segment) Fault {
	q.midWrite = !s.Last
	fault := q.write(s)
	if fault == OK && s.Last && len(s.Payload) > 0 {
		q.writeIn++
	}
	return fault
}

// HasReceive reports whether a receive is posted.
func (q *QP) HasReceive() bool { return q.traffic != nil && q.recvs.Len() > 0 }

// Receiving reports whether a receive is posted, or they are a pool's.
func (q *QP) Receiving() bool { return q.member != nil || q.HasReceive() }

// FindReceive reports whether the next segment of a Send goes straight to a receive, or to a
// stream's reader. It may draw one from the pool, more readily if the segment is the last.
func (q *QP) FindReceive(last bool) bool {
	if q.inbox != nil {
		return !q.inbox.Sated()
	}
	q.expectTraffic()
	if q.recvs.Len() == 0 && q.member != nil && q.early.messages.Len() == 0 {
		q.draw(last)
	}
	return q.recvs.Len() > 0
}

func (q *QP) deliverSend(s *Segment) Fault {
	end := q.recvOffset + len(s.Payload)
	switch {
	case s.Offset != uint64(q.recvOffset):
		return BadOffset
	case s.Immediate && (s.Invalidates || s.Last && end != cm.ImmediateSize):
		return BadLength
	case q.inbox != nil:
		if fault := q.deliverToInbox(s); fault != OK {
			return fault
		}
	case q.recvs.Len() > 0:
		buf := (*q.recvs.At(0)).Buf
		if end > len(buf) {
			return TooLong
		}
		if fault := place(buf[q.recvOffset:], s.Payload); fault != OK {
			return fault
		}
	case !q.Early:
		return NoReceive
	case q.member != nil && end > q.member.pool.size:
		return TooLong
	default:
		if fault := q.hold(s.Payload); fault != OK {
			return fault
		}
	}
	q.recvOffset, q.midSend = end, !s.Last
	if !s.Last {
		return OK
	}
	m := message{n: end, info: cm.MessageInfo{Immediate: s.Immediate}}
	if s.Invalidates {
		if fault := q.invalidate(s.Key); fault != OK {
			return fault
		}
		m.info.Invalidated, m.info.Key = true, s.Key
	}
	q.recvOffset = 0
	q.sendIn++
	if q.recvs.Len() > 0 {
		q.received(m)
	} else if q.inbox == nil {
		q.holdWhole(m)
		q.refill()
	}
	return OK
}

// received completes the oldest receive.
func (q *QP) received(m message) {
	op := q.recvs.Pop()
	op.Info = m.info
	op.Done.Complete(m.n, nil)
}

// receiveEarly gives the oldest held message, or the start of one, to the receive
// just posted. Nothing is held while any other receive is posted.
func (q *QP) receiveEarly() {
	if q.early.isEmpty() {
		return
	}
	op := *q.recvs.At(0)
	m, whole := message{n: q.recvOffset}, q.early.messages.Len() > 0
	if whole {
		m = *q.early.messages.At(0)
	}
	fault := OK
	if m.n > len(op.Buf) {
		fault = TooLong
	} else if err := q.takeHeld(op.Buf[:m.n]); err != nil {
		fault = BadMemory
	}
	if fault != OK {
		q.dropHeld()
		q.Fail(fault)
		q.cause = fault.Err() // also if the peer had gone already
	} else if whole {
		q.received(m)
	}
	if q.closed {
		q.flush()
	}
}

func (q *QP) deliverReadRequest(s *Segment) Fault {
	if q.responses.Len() >= q.inbound {
		return TooManyReads
	}
	r := request{key: s.Key, addr: s.Offset, size: s.Size, sinkKey: s.SinkKey, sinkOffset: s.SinkOffset}
	fault := q.read(&r, nil)
	if fault == OK {
		q.responses.Push(r)
	}
	return fault
}

func (q *QP) awaitsRead() bool { return q.reads.Len() > 0 && !(*q.reads.At(0)).Kind.IsAtomic() }

func (q *QP) deliverReadResponse(s *Segment) Fault {
	if !q.awaitsRead() {
		return BadOpcode
	}
	rest, n := (*q.reads.At(0)).Buf[q.readOffset:], len(s.Payload)
	switch {
	case n > 0 && s.Key != SinkKey:
		return BadKey
	case n > 0 && s.Offset != uint64(q.readOffset), n > len(rest):
		return OutOfBounds
	case s.Last && n < len(rest):
		return BadLength
	}
	if fault := place(rest, s.Payload); fault != OK {
		return fault
	}
	q.readOffset += n
	if s.Last {
		q.readOffset = 0
		q.fetched()
	}
	return OK
}

// fetched follows the whole response to the oldest Read, atomic or probe.
func (q *QP) fetched() {
	if op := q.reads.Pop(); op == probeOp {
		q.probeAnswered()
	} else {
		q.answered++
	}
	q.retire()
}
