package soft

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/ddp"
)

// MinRoom is the least room that Next needs.
const MinRoom = ddp.UntaggedSize + ddp.ReadRequestSize

// Pending reports whether Next has a segment.
func (q *QP) Pending() bool {
	return q.traffic != nil && q.started && !q.closed && (q.nudge || q.responses.Len() > 0 || q.canIssue())
}

func (q *QP) canIssue() bool {
	return q.issued < q.sends.Len() && (!fetches(*q.sends.At(q.issued)) || q.reads.Len() < q.outbound)
}

// fetches reports whether op goes out as a Read Request. A flush is an empty Read, which
// the peer answers only when it has taken all that came before.
func fetches(op *cm.Op) bool { return op.Kind == cm.OpRead || op.Kind == cm.OpFlush }

// Next returns the next segment to send, at most len(room) bytes in all: room[:n]
// followed by borrowed, which is part of a transfer's buffer. It returns 0 if
// there is none. The link may release the lock while it sends, and calls Sent
// after one segment or several.
//
// Messages never interleave, and Read responses take turns with the send queue.
func (q *QP) Next(room []byte) (n int, borrowed []byte) {
	if !q.Pending() {
		return 0, nil
	}
	switch {
	case q.markIsNext():
		q.nudge = false
		return q.putMark(room, markStatus), nil
	case q.responseIsNext():
		return q.nextResponse(room), nil
	default:
		q.lent = true
		return q.nextTransfer(room)
	}
}

func (q *QP) markIsNext() bool { return q.nudge && q.sendOffset == 0 && !q.midResponse }

func (q *QP) responseIsNext() bool { return q.responses.Len() > 0 && (q.respond || !q.canIssue()) }

// NextSize returns the lengths that the pending segment's parts would have in unlimited room.
func (q *QP) NextSize() (header, payload int) {
	if q.markIsNext() {
		return ddp.TaggedSize, 0
	}
	if q.responseIsNext() {
		return ddp.TaggedSize, int(min(q.responses.At(0).Size, MaxMessage))
	}
	switch op := *q.sends.At(q.issued); op.Kind {
	case cm.OpRead, cm.OpFlush:
		return ddp.UntaggedSize, ddp.ReadRequestSize
	case cm.OpWrite:
		return ddp.TaggedSize, len(op.Buf) - q.sendOffset
	default:
		return ddp.UntaggedSize, len(op.Buf) - q.sendOffset
	}
}

func (q *QP) nextTransfer(room []byte) (n int, borrowed []byte) {
	op := *q.sends.At(q.issued)
	if fetches(op) {
		q.readOut++
		q.reads.Push(op)
		q.issued++
		q.respond = true
		n = ddp.Header{Op: ddp.OpReadRequest, Last: true, MSN: q.readOut}.Put(room)
		request := ddp.ReadRequest{SinkKey: sinkKey, Size: uint32(len(op.Buf)), SourceKey: op.Remote.Key, SourceAddr: op.Remote.Addr}
		return n + request.Put(room[n:]), nil
	}

	h := ddp.Header{Op: ddp.OpSend, MSN: uint32(q.delivery.issued.sends + 1), Offset: uint64(q.sendOffset)}
	if op.Kind == cm.OpWrite {
		h = ddp.Header{Op: ddp.OpWrite, Key: op.Remote.Key, Offset: op.Remote.Addr + uint64(q.sendOffset)}
		if len(op.Buf) == 0 {
			h.Key = plainKey
		}
	}
	rest := op.Buf[q.sendOffset:]
	borrowed = rest[:min(len(rest), len(room)-h.Op.HeaderSize())]
	h.Last = len(borrowed) == len(rest)
	q.sendOffset += len(borrowed)
	q.respond = h.Last
	if h.Last {
		q.sendOffset = 0
		q.issued++
		q.delivery.issued.count(op)
	}
	return h.Put(room), borrowed
}

// sinkKey stands for the oldest outstanding Read's buffer. Only a response is
// checked against it, so it gives a peer's Write no way in.
const sinkKey = 1

// nextResponse copies the region's bytes, since it may be closed at any moment.
func (q *QP) nextResponse(room []byte) int {
	r := q.responses.At(0)
	n, fault := q.Domain.read(r, room[ddp.TaggedSize:], q.Copy)
	if fault != ddp.OK {
		q.Fail(fault, nil)
		return 0
	}
	h := ddp.Header{Op: ddp.OpReadResponse, Last: uint32(n) == r.Size, Key: r.SinkKey, Offset: r.SinkAddr}
	r.Size -= uint32(n)
	r.SinkAddr += uint64(n)
	r.SourceAddr += uint64(n)
	q.respond, q.midResponse = !h.Last, !h.Last
	if h.Last {
		q.responses.Pop()
	}
	return h.Put(room) + n
}

// Finishing reports whether what Next gave since the last Sent ends a transfer.
func (q *QP) Finishing() bool { return q.traffic != nil && q.issued > q.handed }

// Sent returns the borrowed buffers. If ok, all that Next gave has been handed to
// the wire. If not, the link must not call Next again, and closes the queue pair.
func (q *QP) Sent(ok bool) {
	if q.traffic == nil {
		return
	}
	q.lent = false
	if ok {
		q.handed = q.issued
		q.retire()
	}
	if q.closed {
		q.flush()
	}
}

// retire completes transfers in posting order, up to a Read that awaits its response.
// They pass a flush that does.
func (q *QP) retire() {
	for q.handed > 0 {
		op, next := *q.sends.At(0), q.passed.Len()
		awaited := next < q.reads.Len() && *q.reads.At(next) == op
		if awaited && op.Kind == cm.OpRead {
			return
		}
		q.sends.Pop()
		q.handed--
		q.issued--
		switch {
		case awaited:
			q.passed.Push(q.delivery.succeeded)
			continue
		case fetches(op):
			q.delivery.confirm(q.delivery.succeeded)
		default:
			q.delivery.succeeded.count(op)
			q.delivery.due = q.CompletesEarly
		}
		op.Done.Complete(len(op.Buf), nil)
	}
}
