package soft

import (
	"github.com/wv/wv/internal/ddp"
	"github.com/wv/wv/internal/guard"
)

// Deliver takes one segment from the peer, and keeps no reference to it. It
// returns false if there is no room for another early message: the link then
// stops reading, and offers the same segment again after the next Post.
//
// A closed queue pair heeds only marks and a Terminate.
func (q *QP) Deliver(segment []byte) (taken bool) {
	h, payload, fault := ddp.Parse(segment)
	if fault == ddp.OK && isMark(h, payload) {
		q.deliverMark(h)
		return true
	}
	if q.Peer == Unknown {
		q.Peer = Stock
	}
	switch {
	case fault != ddp.OK:
	case h.Op == ddp.OpTerminate:
		cause := ddp.ParseTerminate(payload)
		q.peerEnded, q.peerDone = true, q.Peer != Marking // a wv peer waits to hear what has arrived
		q.Abandon(cause)
		q.End(cause)
	case q.closed:
	case q.declines(h, payload):
		return false
	default:
		fault = q.deliverData(h, payload)
	}
	if fault != ddp.OK {
		q.Fail(fault, segment)
	}
	return true
}

func (q *QP) declines(h ddp.Header, payload []byte) bool {
	send := h.Op == ddp.OpSend || h.Op == ddp.OpSendSolicited
	return send && q.Early && q.traffic != nil && q.recvs.Len() == 0 && !q.early.fits(len(payload))
}

func (q *QP) deliverData(h ddp.Header, payload []byte) ddp.Fault {
	q.expectTraffic()
	switch h.Op {
	case ddp.OpSend, ddp.OpSendSolicited:
		return q.deliverSend(h, payload)
	case ddp.OpWrite:
		return q.deliverWrite(h, payload)
	case ddp.OpReadRequest:
		return q.deliverReadRequest(h, payload)
	case ddp.OpReadResponse:
		return q.deliverReadResponse(h, payload)
	default:
		return ddp.CannotInvalidate // every key is shared by the domain's connections
	}
}

// place copies a payload to a user's memory.
func place(dst, payload []byte) ddp.Fault {
	if _, err := guard.Copy(dst, payload); err != nil {
		return ddp.BadMemory
	}
	return ddp.OK
}

func (q *QP) deliverWrite(h ddp.Header, payload []byte) ddp.Fault {
	q.midWrite = !h.Last
	fault := q.Domain.write(h.Key, h.Offset, payload)
	if fault == ddp.OK && h.Last && len(payload) > 0 {
		q.writeIn++
	}
	return fault
}

// SkipMessage accounts for a Send that the link has consumed itself.
func (q *QP) SkipMessage() {
	q.expectTraffic()
	q.sendIn++
}

// Receiving reports whether a receive is posted.
func (q *QP) Receiving() bool { return q.traffic != nil && q.recvs.Len() > 0 }

func (q *QP) deliverSend(h ddp.Header, payload []byte) ddp.Fault {
	switch {
	case h.MSN != q.sendIn+1:
		return ddp.BadMSN
	case h.Offset != uint64(q.recvOffset):
		return ddp.BadOffset
	case q.recvs.Len() > 0:
		buf := (*q.recvs.At(0)).Buf[q.recvOffset:]
		if len(payload) > len(buf) {
			return ddp.TooLong
		}
		if fault := place(buf, payload); fault != ddp.OK {
			return fault
		}
	case q.Early:
		q.early.add(payload)
	default:
		return ddp.NoReceive
	}
	q.recvOffset += len(payload)
	q.midSend = !h.Last
	if !h.Last {
		return ddp.OK
	}
	n := q.recvOffset
	q.recvOffset = 0
	q.sendIn++
	if q.recvs.Len() > 0 {
		q.recvs.Pop().Done.Complete(n, nil)
	} else {
		q.early.messages.Push(n)
	}
	return ddp.OK
}

// receiveEarly gives the oldest held message, or the start of one, to the receive
// just posted. Nothing is held while any other receive is posted.
func (q *QP) receiveEarly() {
	if q.early.bytes == nil {
		return
	}
	op := *q.recvs.At(0)
	n, whole := q.recvOffset, q.early.messages.Len() > 0
	if whole {
		n = *q.early.messages.At(0)
	}
	fault := ddp.OK
	if n > len(op.Buf) {
		fault = ddp.TooLong
	} else if err := q.early.take(op.Buf[:n]); err != nil {
		fault = ddp.BadMemory
	}
	if fault != ddp.OK {
		q.early.drop()
		q.Fail(fault, nil)
		q.cause = fault.Err() // also if the peer had gone already
	} else if whole {
		q.recvs.Pop().Done.Complete(n, nil)
	}
	if q.closed {
		q.flush()
	}
}

func (q *QP) deliverReadRequest(h ddp.Header, payload []byte) ddp.Fault {
	switch {
	case h.MSN != q.readIn+1:
		return ddp.BadMSN
	case h.Offset != 0:
		return ddp.BadOffset
	case len(payload) != ddp.ReadRequestSize || !h.Last:
		return ddp.BadLength
	case q.responses.Len() >= q.inbound:
		return ddp.TooManyReads
	}
	r := ddp.ParseReadRequest(payload)
	_, fault := q.Domain.read(&r, nil, nil)
	if fault == ddp.OK {
		q.readIn++
		q.responses.Push(r)
	}
	return fault
}

func (q *QP) deliverReadResponse(h ddp.Header, payload []byte) ddp.Fault {
	if q.reads.Len() == 0 {
		return ddp.BadOpcode
	}
	rest := (*q.reads.At(0)).Buf[q.readOffset:]
	switch {
	case len(payload) > 0 && h.Key != sinkKey:
		return ddp.BadKey
	case len(payload) > 0 && h.Offset != uint64(q.readOffset), len(payload) > len(rest):
		return ddp.OutOfBounds
	case h.Last && len(payload) < len(rest):
		return ddp.BadLength
	}
	if fault := place(rest, payload); fault != ddp.OK {
		return fault
	}
	q.readOffset += len(payload)
	if h.Last {
		q.readOffset = 0
		op := q.reads.Pop()
		if q.passed.Len() > 0 {
			q.delivery.confirm(q.passed.Pop())
			op.Done.Complete(0, nil)
		}
		q.retire()
	}
	return ddp.OK
}
