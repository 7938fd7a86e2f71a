package soft

import (
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/ddp"
)

// A mark is an empty Write. Its key and offset must not be checked (RFC 5041 section 5.2),
// so any other stack ignores it. To wv, the key says which mark it is, and the offset's two
// halves how many of the receiver's Sends and Writes the sender has.
const (
	// markStatus may come between any two messages, and leaves out held Sends.
	markStatus = 0x77767300 // "wvs"
	// markEnd is the last segment of an orderly end, and counts the held Sends that can
	// still be received. markEndAsking also asks for one in return.
	markEnd       = 0x77766500 // "wve"
	markEndAsking = 0x77766501

	// plainKey goes in a user's empty Write, which must not pass for a mark.
	plainKey = 1
)

// Peer is what is known of the other end, from its first segment.
type Peer uint8

// A wv peer starts with a mark, and a stock peer never sends one.
const (
	Unknown Peer = iota
	Stock
	Marking
)

func isMark(h ddp.Header, payload []byte) bool {
	return h.Op == ddp.OpWrite && len(payload) == 0 && (h.Key == markStatus || h.Key == markEnd || h.Key == markEndAsking)
}

// Nudge asks for a status mark, at the next boundary between two messages.
func (q *QP) Nudge() {
	q.expectTraffic()
	q.nudge = true
}

// NudgeIfNews is Nudge if a wv peer has not been told of all that this side has received.
// So an answer confirms its request, whatever becomes of this side afterwards.
func (q *QP) NudgeIfNews() {
	if q.Peer == Marking && q.traffic != nil && q.counts() != q.told {
		q.nudge = true
	}
}

// counts returns a mark's offset.
func (q *QP) counts() uint64 {
	sends := q.sendIn - uint32(q.early.dropped)
	if !q.closed {
		sends -= uint32(q.early.messages.Len())
	}
	return uint64(sends)<<32 | uint64(q.writeIn)
}

func (q *QP) putMark(b []byte, key uint32) int {
	h := ddp.Header{Op: ddp.OpWrite, Last: true, Key: key}
	if q.traffic != nil {
		q.told = q.counts()
		h.Offset = q.told
	}
	return h.Put(b)
}

// LastSegments returns what the link should send once the queue pair has closed: the
// Terminate if it failed on this side, or else the end mark, unless the peer needs none.
func (q *QP) LastSegments() [][]byte {
	mark := func(key uint32) []byte {
		b := make([]byte, ddp.TaggedSize)
		return b[:q.putMark(b, key)]
	}
	switch {
	case q.Failed() && q.Peer == Marking:
		return [][]byte{mark(markStatus), q.terminate}
	case q.Failed():
		return [][]byte{q.terminate}
	case q.Peer == Stock || q.peerDone:
		return nil
	case q.Unsettled():
		return [][]byte{mark(markEndAsking)}
	}
	return [][]byte{mark(markEnd)}
}

// PeerEnded reports whether the peer's end mark or Terminate has come.
func (q *QP) PeerEnded() bool { return q.peerEnded }

// PeerDone reports whether the peer has ended, and asks for no answer.
func (q *QP) PeerDone() bool { return q.peerDone }

// deliverMark also serves a closed queue pair.
func (q *QP) deliverMark(h ddp.Header) {
	q.Peer = Marking
	if q.traffic != nil {
		d := &q.delivery
		has := tally{widen(uint32(h.Offset>>32), d.issued.sends), widen(uint32(h.Offset), d.issued.writes)}
		if has.covers(d.reported) {
			d.reported = has
		}
		// The end mark has the last word, since the peer may have dropped what it held.
		if d.abandoned == nil && (h.Key != markStatus || has.covers(d.confirmed)) {
			d.confirmed = has
		}
		q.settle()
	}
	if h.Key != markStatus {
		q.peerEnded, q.peerDone = true, h.Key == markEnd
		q.Abandon(cmerr.ErrDiscarded)
		q.End(nil)
	}
}

// widen returns the greatest count up to most that has the given low bits, or else 0.
func widen(low uint32, most uint64) uint64 { return most - min(uint64(uint32(most)-low), most) }
