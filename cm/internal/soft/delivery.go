package soft

import (
	"cmp"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
)

// tally counts Sends, and Writes that are not empty.
type tally struct{ sends, writes uint64 }

func (t *tally) count(op *cm.Op) {
	switch {
	case op.Kind == cm.OpSend:
		t.sends++
	case op.Kind == cm.OpWrite && len(op.Buf) > 0:
		t.writes++
	}
}

func (t tally) covers(u tally) bool { return t.sends >= u.sends && t.writes >= u.writes }

// delivery follows the Sends and Writes that have succeeded, until the peer is known to
// have them or nothing more can be learnt. The peer has a Write once that is placed, and
// a Send once that is received or held as an early message.
type delivery struct {
	issued    tally // have left through Next
	succeeded tally
	confirmed tally // the peer has these
	reported  tally // the most that any of its marks has said

	due       bool  // EventSettled is yet to be sent
	abandoned error // why no more will be confirmed
}

// confirm leaves the peer's last word standing.
func (d *delivery) confirm(has tally) {
	if d.abandoned == nil {
		d.confirmed = tally{max(d.confirmed.sends, has.sends), max(d.confirmed.writes, has.writes)}
	}
}

// Unsettled reports whether the peer is not known to have all that has succeeded, and
// may yet turn out to.
func (q *QP) Unsettled() bool {
	return q.traffic != nil && q.delivery.due && !q.delivery.confirmed.covers(q.delivery.succeeded)
}

// Progress grows whenever the peer reports that it has received more. It cannot outgrow
// what this side has sent.
func (q *QP) Progress() uint64 {
	if q.traffic == nil {
		return 0
	}
	return q.delivery.reported.sends + q.delivery.reported.writes
}

// Confirm records the link's own evidence that the peer has all that has succeeded.
func (q *QP) Confirm() {
	if q.traffic != nil {
		q.delivery.confirm(q.delivery.succeeded)
		q.settle()
	}
}

// Abandon records that what the peer has not confirmed, it never will. The first reason counts.
func (q *QP) Abandon(reason error) {
	if q.traffic != nil {
		q.delivery.abandoned = cmp.Or(q.delivery.abandoned, reason)
		q.settle()
	}
}

// settle sends EventSettled if its time has come.
func (q *QP) settle() {
	d := &q.delivery
	if !d.due || !q.closed || q.lent || q.pins > 0 || q.Unsettled() && d.abandoned == nil {
		return
	}
	event := cm.Event{Kind: cm.EventSettled}
	if q.Unsettled() {
		event.Err = cmerr.Undelivered(d.abandoned)
	}
	d.due = false
	q.Sink.Event(event)
}
