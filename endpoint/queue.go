package endpoint

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
)

// MaxPending is the most receives that an endpoint may have pending, and also the most
// other transfers and batches. One more ends the connection with [cm.ErrLimit].
const MaxPending = 1 << 20

// queue accounts for an endpoint's receives, or for its other transfers. completion.go has how they end.
//
// It holds none itself: each goes straight to the transport, which keeps their order. Only a device
// can lack room for one, and backpressure.go has how they wait then.
type queue struct {
	*dataPlane
	requests atomic.Int32 // pending

	mu          sync.Mutex               // held by every method that does not take it
	*backlog                             // nil with [cm.Limits.PostsAll]
	sent        bool                     // a Send or Write has succeeded
	outstanding outstanding              // empty for receives
	refused     atomic.Pointer[transfer] // the last that was refused, until the next is posted
	wasPush     bool                     // it had a Send or Write; a batch may have been filled anew since
	fault       error                    // a buffer was bad when its copy had been filled, which fails the rest too
	cancelled   map[*ticket]error        // why, until they complete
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
	ep, packet, pending := q.ep, &t.packet, int32(0)
	if t.flush == nil {
		pending = q.requests.Add(1)
		ep.provider.ledger.Add("request", packet)
	}
	entered := ep.gate.Enter() // if not, the state is Freed
	if pending > MaxPending {
		ep.abort(fmt.Errorf("%w: %d transfers are pending, which is endpoint.MaxPending", cm.ErrLimit, MaxPending))
	}
	admitted := q.admit(t, fault)
	if admitted {
		q.postWhole(t)
	}
	if q.isSendQueue() && packet.Pending() {
		q.mu.Lock()
		q.outstanding.stamp(ep.provider)
		q.mu.Unlock()
	}
	if entered {
		ep.gate.Leave()
	}
}

// admit reports whether the transfer is to be posted as a whole. If not, it has been refused or left to the backlog.
func (q *queue) admit(t *transfer, fault error) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.isSendQueue() {
		t.entry.transfer = t
		q.outstanding.add(&t.entry, unstamped)
	}
	q.checkForHole()
	switch {
	case !q.open():
		q.refuse(t, q.ep.whyNot())
	case fault != nil:
		q.refuse(t, fault)
	case q.backlog != nil:
		q.startOnDevice(t)
	default:
		return true
	}
	return false
}

func (q *queue) postWhole(t *transfer) {
	_, err := t.postChain()
	if err == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if errors.Is(err, cm.ErrBadMemory) { // That ends the connection, as it does when the transport finds it.
		q.breakOff(t, err)
	} else {
		q.refuse(t, err)
	}
}

// refuse fails a transfer that has changed nothing.
func (q *queue) refuse(t *transfer, err error) {
	if q.isSendQueue() && t.flush == nil {
		q.refused.Store(t)
		q.wasPush = t.traffic.Sends.Transfers+t.traffic.Writes.Transfers > 0
	}
	if !errors.Is(err, cm.ErrDisconnected) {
		t.pushes = false // It is no Send that has failed, unless the caller overlooks it.
	}
	q.finish(t, 0, err)
}

// checkForHole is called when the caller carries on. If it does so unawares, behind a transfer that
// was refused, the connection ends. If that has ended already, a Flush fails.
func (q *queue) checkForHole() {
	t := q.refused.Load()
	if t == nil || q.ep.current().beforeConnected() {
		return
	}
	q.refused.Store(nil)
	if err := t.packet.Unseen(); err != nil {
		q.ep.abort(fmt.Errorf("a transfer followed one that had failed unnoticed: %w", err))
		q.ep.mu.Lock()
		defer q.ep.mu.Unlock()
		q.ep.end.sendFailed = q.ep.end.sendFailed || q.wasPush
	}
}
