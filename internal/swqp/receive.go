package swqp

import "github.com/wv/wv/internal/ddp"

// Deliver takes one segment from the peer, and keeps no reference to it. It
// returns false if there is no room for another early message: the link then
// stops reading, and offers the same segment again after the next Post.
func (q *QP) Deliver(segment []byte) (taken bool) {
	if q.closed {
		return true
	}
	q.expectTraffic()
	h, payload, fault := ddp.Parse(segment)
	if fault == ddp.OK {
		switch h.Op {
		case ddp.OpSend, ddp.OpSendSolicited:
			if q.recvs.Len() == 0 && q.Early && !q.early.fits(len(payload)) {
				return false
			}
			fault = q.deliverSend(h, payload)
		case ddp.OpSendInvalidate, ddp.OpSendSolicitedInvalidate:
			fault = ddp.CannotInvalidate // every key is shared by the domain's connections
		case ddp.OpWrite:
			q.midWrite = !h.Last
			fault = q.Domain.write(h.Key, h.Offset, payload)
		case ddp.OpReadRequest:
			fault = q.deliverReadRequest(h, payload)
		case ddp.OpReadResponse:
			fault = q.deliverReadResponse(h, payload)
		case ddp.OpTerminate:
			q.End(ddp.ParseTerminate(payload))
		}
	}
	if fault != ddp.OK {
		q.Fail(fault, segment)
	}
	return true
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
		copy(buf, payload)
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
		n = q.early.messages.Pop()
	}
	if n > len(op.Buf) {
		q.early.drop()
		q.Fail(ddp.TooLong, nil)
		q.cause = ddp.TooLong.Err() // also if the peer had gone already
	} else {
		q.early.take(op.Buf[:n])
		if whole {
			q.recvs.Pop().Done.Complete(n, nil)
		}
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
	q.readOffset += copy(rest, payload)
	if h.Last {
		q.readOffset = 0
		q.reads.Pop()
		q.retire()
	}
	return ddp.OK
}
