package soft

import "github.com/wv/wv/cm"

// Pending reports whether Next has a segment.
func (q *QP) Pending() bool {
	return q.traffic != nil && q.started && !q.closed && (q.statusDue || q.responses.Len() > 0 || q.canIssue())
}

func (q *QP) canIssue() bool {
	if q.probeIsNext() {
		return true
	}
	if q.issued == q.sends.Len() || q.AllHeld {
		return false
	}
	op := *q.sends.At(q.issued)
	if fetches(op) {
		return q.mayFetch()
	}
	if q.SendsHeld && op.Kind == cm.OpSend && !q.endsStream(op) {
		return false
	}
	return !op.Info.Invalidated || !q.fetchesThrough(op.Info.Key)
}

func (q *QP) mayFetch() bool { return q.reads.Len() < q.outbound && !q.ReadsHeld }

func (q *QP) endsStream(op *cm.Op) bool { return q.inbox != nil && op.Len() == 0 }

// NextSend returns how many bytes are left of the Send whose turn it is, or -1 if it is no Send's.
func (q *QP) NextSend() int {
	if q.traffic == nil || q.closed || q.issued == q.sends.Len() {
		return -1
	}
	switch op := *q.sends.At(q.issued); {
	case op.Kind != cm.OpSend:
		return -1
	case q.sendOffset == 0:
		return op.Len()
	}
	return q.sendLeft
}

// fetches reports whether op awaits a response.
func fetches(op *cm.Op) bool { return op.Kind == cm.OpRead || op.Kind.IsAtomic() }

func (q *QP) markIsNext() bool { return q.statusDue && q.sendOffset == 0 && !q.midResponse }

// Messages never interleave, and Read responses take turns with the send queue.
func (q *QP) responseIsNext() bool { return q.responses.Len() > 0 && (q.respond || !q.canIssue()) }

// Peek returns the kind of the pending segment, and the payload that it would have in
// unlimited room.
func (q *QP) Peek() (kind Kind, payload int) {
	if q.markIsNext() {
		return Status, 0
	}
	if q.responseIsNext() && q.responses.At(0).atomic {
		return AtomicResponse, atomicResponseSize
	}
	if q.responseIsNext() {
		return ReadResponse, int(min(q.responses.At(0).size, maxMessage))
	}
	if q.probeIsNext() {
		return ReadRequest, 0
	}
	switch op := *q.sends.At(q.issued); {
	case op.Kind.IsAtomic():
		return AtomicRequest, AtomicRequestSize
	case fetches(op):
		return ReadRequest, 0
	case op.Kind == cm.OpWrite:
		return Write, len(op.Buf) - q.sendOffset
	case q.sendOffset == 0:
		return Send, op.Len()
	default:
		return Send, q.sendLeft
	}
}

// Next sets s to the pending segment, with as much payload as room would hold. It copies that
// to room, unless it is at least minBorrowed bytes of one transfer's buffer. The caller guards
// against faults. Next reports false if the queue pair has failed instead.
//
// The link may release the lock while it sends, and calls Sent after one segment or several.
func (q *QP) Next(s *Segment, room []byte, minBorrowed int) bool {
	switch {
	case q.markIsNext():
		q.statusDue = false
		*s = q.mark(Status)
	case q.responseIsNext() && q.responses.At(0).atomic:
		q.nextAtomicResponse(s, room)
	case q.responseIsNext():
		q.nextResponse(s, room)
	case q.probeIsNext():
		q.nextProbe(s)
	default:
		q.lent = true
		q.nextTransfer(s, room, minBorrowed)
	}
	return !q.closed
}

func (q *QP) nextTransfer(s *Segment, room []byte, minBorrowed int) {
	op := *q.sends.At(q.issued)
	if fetches(op) {
		q.reads.Push(op)
		q.issued++
		q.respond = true
		*s = Segment{Kind: ReadRequest, Last: true, Key: op.Remote.Key, Offset: op.Remote.Addr, Size: uint32(len(op.Buf)), SinkKey: SinkKey}
		if op.Kind.IsAtomic() {
			*s = Segment{Kind: AtomicRequest, Last: true, Payload: putAtomicRequest(room, op)}
		}
		return
	}
	if q.sendOffset == 0 {
		q.sendRest, q.sendBuffer, q.sendLeft = op.Buf, 0, op.Len()
	}
	*s = Segment{Kind: Send, Offset: uint64(q.sendOffset), Immediate: op.Info.Immediate, Invalidates: op.Info.Invalidated, Key: op.Info.Key}
	if op.Kind == cm.OpWrite {
		s.Kind, s.Key, s.Offset = Write, op.Remote.Key, op.Remote.Addr+s.Offset
	}
	n := min(q.sendLeft, len(room))
	if n >= minBorrowed && n <= len(q.sendRest) {
		s.Payload, q.sendRest = q.sendRest[:n], q.sendRest[n:]
	} else {
		s.Payload = room[:n]
		q.gather(s.Payload, op)
	}
	q.sendOffset += n
	q.sendLeft -= n
	s.Last = q.sendLeft == 0
	q.respond = s.Last
	if s.Last {
		q.sendOffset, q.sendRest = 0, nil
		q.issued++
		q.delivery.issued.count(op)
	}
}

// gather fills dst with op's next bytes.
func (q *QP) gather(dst []byte, op *cm.Op) {
	for len(dst) > 0 {
		if len(q.sendRest) == 0 {
			q.sendRest = op.More[q.sendBuffer].Buf
			q.sendBuffer++
		}
		n := q.copy(dst, q.sendRest)
		dst, q.sendRest = dst[n:], q.sendRest[n:]
	}
}

func (q *QP) copy(dst, src []byte) int {
	if q.Copy != nil {
		return q.Copy(dst, src)
	}
	return copy(dst, src)
}

// request is what is left to send of a Read's response, or else an atomic.
type request struct {
	key, size, sinkKey uint32
	addr, sinkOffset   uint64
	atomic             bool
	operation
}

// nextResponse copies the region's bytes, since it may be closed or changed at any moment.
func (q *QP) nextResponse(s *Segment, room []byte) {
	r := q.responses.At(0)
	n := min(uint64(r.size), uint64(len(room)))
	if fault := q.read(r, room[:n]); fault != OK {
		q.Fail(fault)
		return
	}
	*s = Segment{Kind: ReadResponse, Last: uint32(n) == r.size, Key: r.sinkKey, Offset: r.sinkOffset, Payload: room[:n]}
	r.size -= uint32(n)
	r.sinkOffset += n
	r.addr += n
	q.respond, q.midResponse = !s.Last, !s.Last
	if s.Last {
		q.responses.Pop()
		q.responses.Trim()
	}
}

// Finishing reports whether what Next gave since the last Sent ends a transfer.
func (q *QP) Finishing() bool { return q.traffic != nil && q.issued > q.handed }

// Sent returns the borrowed buffers. If ok, all that Next gave has been handed to
// the wire. If not, the link must not call Next again, and closes the queue pair.
func (q *QP) Sent(ok bool) {
	if q.traffic != nil && ok {
		q.SentUpTo(q.Issued())
	} else if q.traffic != nil {
		q.SentUpTo(0)
	}
}

// Issued returns how many transfers have left through Next, in the queue pair's life.
func (q *QP) Issued() uint64 { return q.retired + uint64(q.issued) }

// SentUpTo is like Sent if only those are handed over that had left when Issued returned n.
func (q *QP) SentUpTo(n uint64) {
	q.lent = false
	if n > q.retired+uint64(q.handed) && n <= q.Issued() {
		q.handed = int(n - q.retired)
		q.midBatch = (*q.sends.At(q.handed - 1)).Continued
		q.retire()
	}
	if q.closed {
		q.flush()
	}
}

// retire completes transfers in posting order, up to a Read or atomic that awaits its response.
func (q *QP) retire() {
	for q.handed > 0 && (q.answered > 0 || !fetches(*q.sends.At(0))) {
		op := q.sends.Pop()
		q.handed--
		q.issued--
		q.retired++
		if fetches(op) {
			q.answered--
			q.delivery.confirm(q.delivery.succeeded)
		} else {
			q.delivery.succeeded.count(op)
			q.delivery.due = q.CompletesEarly
		}
		complete(op, op.Len(), nil)
	}
	if q.sends.Len() == 0 {
		q.forgetRecalled()
	}
	q.retireFlushes()
}

// complete gives op its result, unless the next of its chain stands for it.
func complete(op *cm.Op, n int, err error) {
	if op.Done != nil {
		op.Done.Complete(n, err)
	}
}

// withinBatch reports whether the peer may have the start of a batch without its end.
func (q *QP) withinBatch() bool {
	for i := q.handed; i < q.issued; i++ {
		if (*q.sends.At(i)).Continued {
			return true
		}
	}
	return q.midBatch
}
