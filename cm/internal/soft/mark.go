package soft

import "github.com/wv/wv/cm"

// Peer is what is known of the other end, from its first segment.
type Peer uint8

// A wv peer starts with a mark, and a stock peer never sends one.
const (
	Unknown Peer = iota
	Stock
	Marking
)

// QueueStatus asks for a status mark, at the next boundary between two messages.
func (q *QP) QueueStatus() {
	q.expectTraffic()
	q.statusDue = true
}

// QueueStatusIfChanged is QueueStatus if a wv peer has not been told of all that this side has received.
// So an answer confirms its request, whatever becomes of this side afterwards.
func (q *QP) QueueStatusIfChanged() {
	if q.Peer == Marking && q.traffic != nil && q.Counts() != q.told {
		q.statusDue = true
	}
}

// Untold reports whether a wv peer has not been told of all that this side has received, and no
// message of its is partly here.
func (q *QP) Untold() bool {
	return q.Peer == Marking && q.traffic != nil && q.Counts() != q.told && !q.midSend && !q.midWrite
}

// Counts returns a mark's offset.
func (q *QP) Counts() uint64 {
	if q.traffic == nil {
		return 0
	}
	sends := q.sendIn - uint32(q.early.dropped)
	if !q.closed {
		sends -= uint32(q.early.messages.Len())
	}
	return uint64(sends)<<32 | uint64(q.writeIn)
}

func (q *QP) mark(kind Kind) Segment {
	s := Segment{Kind: kind, Last: true}
	if q.traffic != nil {
		q.told = q.Counts()
		s.Offset = q.told
	}
	return s
}

// LastSegments yields what the link should send once the queue pair has closed: the
// Terminate if it failed on this side, or else the end mark, unless the peer needs none.
func (q *QP) LastSegments(yield func(Segment) bool) {
	switch {
	case q.Failed():
		more := true
		if q.Peer == Marking {
			more = yield(q.mark(Status))
		}
		if more {
			yield(Segment{Kind: Terminate, Last: true, Fault: q.fault})
		}
	case q.Peer == Stock || q.peerDone:
	case q.Unsettled():
		yield(q.mark(EndAsking))
	default:
		yield(q.mark(End))
	}
}

// PeerEnded reports whether the peer's end mark or Terminate has come.
func (q *QP) PeerEnded() bool { return q.peerEnded }

// PeerDone reports whether the peer has ended, and asks for no answer.
func (q *QP) PeerDone() bool { return q.peerDone }

// deliverMark also serves a closed queue pair.
func (q *QP) deliverMark(s *Segment) {
	q.Peer = Marking
	if q.traffic != nil {
		d := &q.delivery
		has := tally{widen(uint32(s.Offset>>32), d.issued.sends), widen(uint32(s.Offset), d.issued.writes)}
		if has.covers(d.reported) {
			d.reported = has
		}
		// The end mark has the last word, since the peer may have dropped what it held.
		if d.abandoned == nil && (s.Kind != Status || has.covers(d.confirmed)) {
			d.confirmed = has
		}
		q.settle()
	}
	if s.Kind != Status {
		q.peerEnded, q.peerDone = true, s.Kind == End
		q.Abandon(cm.ErrDiscarded)
		q.End(nil)
	}
}

// widen returns the greatest count up to most that has the given low bits, or else 0.
func widen(low uint32, most uint64) uint64 { return most - min(uint64(uint32(most)-low), most) }
