package soft

import "github.com/wv/wv/cm"

// Most transfers are small, and meet nothing in their way. These calls move such a one in one step,
// where Pending, Peek and Next, or Deliver, would take many. The caller guards against faults.

// NextWhole returns the transfer whose turn it is, if that is a Send or Write of one buffer which has not
// begun, does nothing besides, and has no response or probe to take turns with. Otherwise it returns nil.
func (q *QP) NextWhole() *cm.Op {
	if q.issued == q.sends.Len() || q.closed || q.sendOffset != 0 || q.responses.Len() > 0 || q.flushes != nil && q.flushes.waiting.Len() > 0 {
		return nil
	}
	op := *q.sends.At(q.issued)
	if op.Kind != cm.OpSend && op.Kind != cm.OpWrite || len(op.Buf) == 0 || len(op.More) > 0 || op.Info.Immediate || op.Info.Invalidated {
		return nil
	}
	return op
}

// TakeWhole notes that the transfer from NextWhole has left, as if through Next.
func (q *QP) TakeWhole(op *cm.Op) {
	q.issued++
	q.delivery.issued.count(op)
}

// Idle reports whether nothing that was posted or asked for is left for Next.
func (q *QP) Idle() bool {
	return q.issued == q.sends.Len() && q.responses.Len() == 0 && (q.flushes == nil || q.flushes.waiting.Len() == 0)
}

// ReceiveWhole gives a whole message that does nothing besides to the oldest receive, and reports whether
// there was one with room for it.
func (q *QP) ReceiveWhole(payload []byte) bool {
	if q.traffic == nil || q.closed || q.recvs.Len() == 0 || q.midSend {
		return false
	}
	buf := (*q.recvs.At(0)).Buf
	if len(payload) > len(buf) {
		return false
	}
	copy(buf, payload)
	q.sendIn++
	q.received(message{n: len(payload)})
	return true
}
