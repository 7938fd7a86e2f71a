package soft

import "github.com/wv/wv/cm"

// A link may have a device move a large transfer's bytes, in place of segments. These calls tell it where the
// bytes are on each side, and let the queue pair go on behind them. The last byte of a Send or Write always
// travels in a segment, so that the transfer is checked, counted and completed like any other.

// NextLarge describes the transfer whose turn it is, if at least so many bytes are left of its current buffer. The
// segment's kind is Send, Write or ReadRequest, and its payload is the part of the buffer that a device may move.
func (q *QP) NextLarge(least int) (s Segment, found bool) {
	if q.traffic == nil || q.closed || q.issued == q.sends.Len() {
		return s, false
	}
	op := *q.sends.At(q.issued)
	rest := op.Buf
	if q.sendOffset > 0 {
		rest = q.sendRest
	}
	offset := uint64(q.sendOffset)
	switch {
	case len(rest) < least:
		return s, false
	case op.Kind == cm.OpRead:
		return Segment{Kind: ReadRequest, Key: op.Remote.Key, Offset: op.Remote.Addr, Payload: rest}, true
	case op.Kind == cm.OpWrite:
		return Segment{Kind: Write, Key: op.Remote.Key, Offset: op.Remote.Addr + offset, Payload: rest[:len(rest)-1]}, true
	}
	return Segment{Kind: Send, Offset: offset, Payload: rest[:len(rest)-1]}, op.Kind == cm.OpSend && q.inbox == nil
}

// Fetching reports whether a Read, an atomic or a probe awaits its response.
func (q *QP) Fetching() bool { return q.reads.Len() > 0 }

// SkipSent notes that the n bytes from NextLarge have been moved. A Read has then left and is answered, so it must
// not have been moved while the queue pair was Fetching.
func (q *QP) SkipSent(n int) {
	op := *q.sends.At(q.issued)
	if op.Kind == cm.OpRead {
		q.issued++
		q.answered++
		return
	}
	if q.sendOffset == 0 {
		q.sendRest, q.sendBuffer, q.sendLeft = op.Buf, 0, op.Len()
	}
	q.sendRest = q.sendRest[n:]
	q.sendOffset += n
	q.sendLeft -= n
}

// ExpectLarge notes that the peer has begun a transfer of that kind, so that an end before the transfer's own is no orderly one.
func (q *QP) ExpectLarge(kind Kind) {
	q.expectTraffic()
	q.midSend, q.midWrite = q.midSend || kind == Send, q.midWrite || kind == Write
}

// Locate returns this side's memory for n bytes of what the peer's NextLarge has described, or nil if a
// segment could not go there now. It follows ExpectLarge, and n is not 0.
func (q *QP) Locate(s *Segment, n int) []byte {
	right := cm.RemoteRead
	switch s.Kind {
	case Send:
		return q.Target(s, n)
	case Write:
		right = cm.RemoteWrite
	}
	b, fault := q.lockMemory(s.Key, s.Offset, uint64(n), right, readRefusals)
	if fault != OK {
		return nil
	}
	q.unlockMemory(s.Key)
	return b
}

// SkipReceived notes that the next n bytes of a message are in its receive.
func (q *QP) SkipReceived(n int) { q.recvOffset += n }

// Pin says that a device may touch one of the transfers' buffers until Unpin. If the queue pair closes
// meanwhile, its transfers fail, and its end is reported, only then.
func (q *QP) Pin() { q.pins++ }

// Unpin follows each Pin.
func (q *QP) Unpin() {
	q.pins--
	if q.closed {
		q.flush()
	}
}

// Pinned reports whether any Pin awaits its Unpin.
func (q *QP) Pinned() bool { return q.traffic != nil && q.pins > 0 }
