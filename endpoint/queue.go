package endpoint

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/fifo"
)

// MaxPending is the most receives that an endpoint may have pending, and also the most
// other transfers and batches. One more ends the connection with [cm.ErrLimit].
const MaxPending = 1 << 20

// queue keeps the order of an endpoint's receives, or of its other transfers. backpressure.go has
// how they wait, and completion.go how they end.
//
// Each goes to the transport at once if it can. If not, it and all later ones wait until
// earlier ones have completed. So a transfer never takes effect without those before it.
// Something is always posted or being fed while any wait, so the end of the connection
// reaches them through the completions.
type queue struct {
	*dataPlane
	requests atomic.Int32 // pending

	mu       sync.Mutex // held by every method but enqueue and feed, which take it
	waiting  fifo.Queue[*transfer]
	posted   int32     // chains that are with the transport, or on their way there
	posting  int32     // goroutines that are on their way there
	full     bool      // the transport has declined the first that waits
	resumeAt int32     // it then has another try when posted has fallen to this
	feeding  bool      // a goroutine is posting the first that waits
	sent     bool      // a Send or Write has succeeded
	refused  *transfer // the last that was refused, until the next is posted
	wasPush  bool      // it had a Send or Write; a batch may have been filled anew since
	fault    error     // a buffer was bad when its copy had been filled, which fails the rest too
}

func (q *queue) isSendQueue() bool { return q == &q.sends }

// open reports whether the state lets transfers go to the transport.
func (q *queue) open() bool {
	switch state := q.ep.current(); {
	case q.isSendQueue() || state == Connected:
		return state == Connected
	case state == Disconnected:
		return q.ep.hasUnreceived()
	default:
		return state != Disconnecting && state != Freed
	}
}

// enqueue starts a transfer, unless its arguments are at fault.
func (q *queue) enqueue(t *transfer, fault error) {
	if t.flush == nil {
		q.requests.Add(1)
		q.ep.provider.ledger.Add("request", &t.packet)
	}
	entered := q.ep.gate.Enter() // if not, the state is Freed
	if entered {
		defer q.ep.gate.Leave()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.isSendQueue() {
		q.outstanding.add(t)
		defer q.outstanding.stamp(q.ep.provider)
	}
	q.checkForHole()
	if pending := int(q.posted) + q.waiting.Len(); pending >= MaxPending {
		q.ep.abort(fmt.Errorf("%w: %d transfers are pending, which is endpoint.MaxPending", cm.ErrLimit, pending))
	}
	switch {
	case !q.open():
		q.refuse(t, q.ep.whyNot())
	case fault != nil:
		q.refuse(t, fault)
	case q.waiting.Len() > 0:
		q.waiting.Push(t)
	case len(t.pieces) > 1:
		q.startAlone(t)
	default:
		q.start(t)
	}
}

// startAlone is for a transfer that may need several chains, between which no other must come. So
// it starts when no other is being posted, and later ones wait behind it.
func (q *queue) startAlone(t *transfer) {
	q.waiting.Push(t)
	if q.posting > 0 {
		return
	}
	q.feeding = true
	if wait, err := q.issue(t); !wait {
		q.waiting.Pop()
		q.conclude(t, err)
	}
	q.feeding = false
	q.resume()
}

func (q *queue) start(t *transfer) {
	if wait, err := q.issue(t); wait {
		q.waiting.Push(t)
	} else {
		q.conclude(t, err)
	}
	q.resume()
}

// conclude follows the issue of a transfer that has not had to wait.
func (q *queue) conclude(t *transfer, err error) {
	switch {
	case err == nil:
	case t.begun:
		q.breakOff(t, err)
	default:
		q.refuse(t, err)
	}
}

// refuse fails a transfer that has changed nothing.
func (q *queue) refuse(t *transfer, err error) {
	if q.isSendQueue() && t.flush == nil {
		q.refused, q.wasPush = t, t.traffic.Sends.Transfers+t.traffic.Writes.Transfers > 0
	}
	if !errors.Is(err, cm.ErrDisconnected) {
		t.pushes = false // It is no Send that has failed, unless the caller overlooks it.
	}
	q.finish(t, 0, err)
}

// checkForHole is called when the caller carries on. If it does so unawares, behind a transfer that
// was refused, the connection ends. If that has ended already, a Flush fails.
func (q *queue) checkForHole() {
	t := q.refused
	if t == nil || q.ep.current().beforeConnected() {
		return
	}
	q.refused = nil
	if err := t.packet.Unseen(); err != nil {
		q.ep.abort(fmt.Errorf("a transfer followed one that had failed unnoticed: %w", err))
		q.ep.mu.Lock()
		defer q.ep.mu.Unlock()
		q.ep.end.sendFailed = q.ep.end.sendFailed || q.wasPush
	}
}
