package endpoint

import (
	"errors"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/fifo"
)

// MaxPending is the most receives that an endpoint may have pending, and also the most
// other transfers. One more ends the connection with [cm.ErrLimit].
const MaxPending = 1 << 20

// queue is an endpoint's receives, or its other transfers. Each goes to the transport at
// once if it can. If not, it and all later ones wait until earlier ones have completed.
// So a transfer never takes effect without those before it. It is guarded by ep.mu, and so
// is all in this file.
type queue struct {
	waiting  fifo.Queue[*transfer]
	posted   int32 // with the transport, or on their way there
	resumeAt int32 // the waiting ones have another try when posted has fallen to this
	feeding  bool  // a goroutine is giving them that
	fault    error // a buffer was bad when the transport had finished with its copy, which fails the rest too
}

func (q *queue) len() int { return int(q.posted) + q.waiting.Len() }

func (ep *Endpoint) queueOf(kind cm.OpKind) *queue {
	if kind == cm.OpRecv {
		return &ep.recvs
	}
	return &ep.sends
}

// takes reports whether the state lets q's transfers go to the transport.
func (ep *Endpoint) takes(q *queue) bool {
	switch {
	case q == &ep.sends:
		return ep.state == Connected
	case ep.state == Disconnected:
		return ep.held.messages > 0
	}
	return ep.state != Disconnecting && ep.state != Freed
}

// enqueue starts a transfer. It releases ep.mu meanwhile.
func (ep *Endpoint) enqueue(t *transfer) {
	q := ep.queueOf(t.op.Kind)
	if q == &ep.sends {
		ep.checkForHole()
	}
	if ep.takes(q) && q.len() >= MaxPending {
		ep.abort(fmt.Errorf("%w: %d transfers are pending, which is endpoint.MaxPending", cm.ErrLimit, q.len()))
	}
	err := ep.checkTransfer(q, t)
	wait := err == nil && q.waiting.Len() > 0
	if err == nil && !wait {
		wait, err = ep.issue(q, t)
	}
	switch {
	case wait:
		q.waiting.Push(t)
	case err != nil && t.moved == 0:
		ep.refuse(t, err)
	case err != nil:
		ep.breakOff(t, err)
	}
	ep.advance(q)
}

// refuse fails a transfer that has changed nothing.
func (ep *Endpoint) refuse(t *transfer, err error) {
	if t.op.Kind != cm.OpRecv && t.flush == nil {
		ep.refused = t
		t.op.Buf = nil
	}
	t.finish(0, err)
}

// checkForHole ends the connection if the caller carries on, unawares, behind a transfer
// that was refused. It releases ep.mu meanwhile.
func (ep *Endpoint) checkForHole() {
	t := ep.refused
	if t == nil || ep.state != Connected {
		return
	}
	ep.refused = nil
	if err := t.packet.Unseen(); err != nil {
		ep.abort(fmt.Errorf("a transfer followed one that had failed unnoticed: %w", err))
	}
}

// breakOff fails a transfer that is partly done, or has others behind it. It releases ep.mu
// meanwhile.
func (ep *Endpoint) breakOff(t *transfer, err error) {
	if t.flush != nil { // which leaves no hole
		t.finish(0, err)
		return
	}
	t.finish(0, disconnected(err))
	if !errors.Is(err, cm.ErrDisconnected) {
		ep.abort(err)
	}
}

// issue gives the transport what is left of t, piece by piece. After a failure it reports
// whether t should wait: a completion may make room, and earlier transfers complete first.
// It releases ep.mu meanwhile.
func (ep *Endpoint) issue(q *queue, t *transfer) (wait bool, err error) {
	for ep.takes(q) {
		piece, ahead := t.nextPiece(), q.posted
		size := len(piece.op.Buf)
		q.posted++
		ep.enter()
		err := piece.post()
		ep.leave()
		if err == nil && piece == t {
			return false, nil
		}
		if err == nil {
			t.pass(size)
			continue
		}
		q.posted--
		if ahead = max(ahead, q.posted); ahead > 0 {
			// A NIC needs each receive in time, while the others can go in batches.
			q.resumeAt = ahead - 1
			if q == &ep.sends {
				q.resumeAt = ahead / 2
			}
			return true, nil
		}
		if !t.divisible() || size <= max(ep.provider.limits.MaxUnregistered, 1) || errors.Is(err, cm.ErrDisconnected) {
			return false, err
		}
		t.pieceSize = size / 2 // which needs less registered memory
	}
	return true, nil
}

// advance follows every change to the queues or the state. Waiting transfers may go or
// fail, and then a watcher may be due.
func (ep *Endpoint) advance(queues ...*queue) {
	for _, q := range queues {
		ep.resume(q)
	}
	ep.notifyWatchers()
}

func (ep *Endpoint) resume(q *queue) {
	switch {
	case q.waiting.Len() == 0 || q.feeding:
	case ep.takes(q):
		if q.posted <= q.resumeAt {
			// A completion may not call the transport. Free waits for this as for a caller.
			q.feeding = true
			ep.callers++
			go ep.feed(q)
		}
	case q.posted == 0:
		for q.waiting.Len() > 0 {
			q.waiting.Pop().finish(0, ep.refusal())
		}
	}
}

// feed takes ep.mu itself. A transfer stays in the queue while it is issued, so that no
// later one passes it.
func (ep *Endpoint) feed(q *queue) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	for q.waiting.Len() > 0 {
		t := *q.waiting.At(0)
		wait, err := ep.issue(q, t)
		if wait {
			break
		}
		q.waiting.Pop()
		if err != nil {
			ep.breakOff(t, err)
		}
	}
	q.feeding = false
	ep.advance(q)
	ep.left()
}
