package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/fifo"
)

// MaxPending is the most receives that an endpoint may have pending, and also the most
// other transfers and batches. One more ends the connection with [cm.ErrLimit].
const MaxPending = 1 << 20

// queue is an endpoint's receives, or its other transfers: the data plane. A transfer that
// succeeds on a live connection takes no lock of the control plane, apart from the first.
//
// Each goes to the transport at once if it can. If not, it and all later ones wait until
// earlier ones have completed. So a transfer never takes effect without those before it.
// Something is always posted or being fed while any wait, so the end of the connection
// reaches them through the completions.
type queue struct {
	ep       *Endpoint
	requests atomic.Int32 // pending

	mu       sync.Mutex // held by every method but enqueue and feed, which take it
	waiting  fifo.Queue[*transfer]
	posted   int32     // chains that are with the transport, or on their way there
	posting  int32     // goroutines that are on their way there
	full     bool      // the transport has declined the first that waits
	resumeAt int32     // it then has another try when posted has fallen to this
	feeding  bool      // a goroutine is posting the first that waits
	pushed   bool      // a Send or Write has succeeded
	refused  *transfer // the last that was refused, until the next is posted
	fault    error     // a buffer was bad when its copy had been filled, which fails the rest too
}

func (q *queue) sends() bool { return q == &q.ep.sends }

// open reports whether the state lets transfers go to the transport.
func (q *queue) open() bool {
	switch state := q.ep.current(); {
	case q.sends() || state == Connected:
		return state == Connected
	case state == Disconnected:
		return q.ep.holds()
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
	if q.sends() {
		q.ep.outstanding.add(t)
		defer q.ep.outstanding.stamp(q.ep.provider)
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
	if q.sends() && t.flush == nil {
		q.refused = t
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
		q.ep.overlooked(t, err)
	}
}

// breakOff fails a transfer that is partly done, or may have others behind it.
func (q *queue) breakOff(t *transfer, err error) {
	if t.flush != nil { // which leaves no hole
		q.finish(t, 0, err)
		return
	}
	if !errors.Is(err, cm.ErrDisconnected) {
		q.ep.abort(err)
	}
	q.finish(t, 0, disconnected(err))
}

// issue gives the transport what is left of t, chain by chain. After a failure it reports
// whether t should wait: a completion may make room, and earlier transfers complete first.
// The caller is inside the gate. It releases q.mu meanwhile.
func (q *queue) issue(t *transfer) (wait bool, err error) {
	for q.open() {
		ahead := q.posted
		q.posted++
		q.posting++
		q.mu.Unlock()
		all, err := t.postChain()
		q.mu.Lock()
		q.posting--
		if all {
			return false, nil
		}
		if err == nil {
			continue
		}
		q.posted--
		if errors.Is(err, errors.ErrUnsupported) && t.begun {
			q.ep.abort(err)
			return true, nil // The transport still has the buffers of its earlier chains.
		}
		if errors.Is(err, errors.ErrUnsupported) {
			return false, err
		}
		if ahead = max(ahead, q.posted); ahead > 0 {
			// A NIC needs each receive in time, while the others can go in batches.
			q.full, q.resumeAt = true, ahead-1
			if q.sends() {
				q.resumeAt = ahead / 2
			}
			return true, nil
		}
		if errors.Is(err, cm.ErrDisconnected) {
			return false, err
		}
		if smaller := t.shrink(); !smaller {
			return false, err
		}
	}
	return true, nil
}

// resume lets the waiting transfers go, or fails them, if their time has come.
func (q *queue) resume() {
	if q.waiting.Len() == 0 || q.feeding || q.posting > 0 || q.full && q.posted > q.resumeAt {
		return
	}
	if q.open() {
		// A completion may not call the transport. Free waits for this as for a caller.
		q.feeding = q.ep.gate.Enter()
	}
	if q.feeding {
		q.full = false
		go q.feed()
		return
	}
	for q.posted == 0 && q.waiting.Len() > 0 {
		q.finish(q.waiting.Pop(), 0, q.ep.whyNot())
	}
}

// feed leaves a transfer in the queue while it is issued, so that no later one passes it.
func (q *queue) feed() {
	defer q.ep.gate.Leave()
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.waiting.Len() > 0 {
		t := *q.waiting.At(0)
		wait, err := q.issue(t)
		if wait {
			break
		}
		q.waiting.Pop()
		if err != nil {
			q.breakOff(t, err)
		}
	}
	q.feeding = false
	q.resume()
}

// completed takes the result of a chain, which is t's last if last is set. fault is from
// copying out what the transport has filled.
func (q *queue) completed(t *transfer, last bool, n int, err, fault error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.posted--
	if fault != nil {
		q.fault = cmp.Or(q.fault, fault)
		q.ep.abort(fault)
	}
	if q.fault != nil || err != nil {
		err = disconnected(cmp.Or(q.fault, err))
	}
	if !q.sends() && q.ep.current().over() {
		q.ep.mu.Lock()
		q.ep.receivedHeld(err)
		q.ep.mu.Unlock()
	}
	if last {
		q.finish(t, n, err)
	}
	q.resume()
}

// finish completes a transfer's request. A batch may be in use again as soon as it has.
func (q *queue) finish(t *transfer, n int, err error) {
	ep := q.ep
	q.account(t, n, err)
	if err != nil {
		n, err = 0, ep.failed(t, err)
	} else if t.pushes && !q.pushed {
		q.pushed = true
		ep.pushed()
	}
	if t.flush != nil {
		ep.flushed(t.flush, err)
		return
	}
	ep.provider.ledger.Remove(&t.packet)
	q.requests.Add(-1)
	t.packet.Complete(n, err)
	if ep.current() == Disconnected {
		ep.mu.Lock()
		defer ep.mu.Unlock()
		ep.notifyWatchers()
	}
}

// account keeps the figures of [Endpoint.Stats].
func (q *queue) account(t *transfer, n int, err error) {
	ep := q.ep
	if q.sends() {
		ep.outstanding.Remove(&t.member)
	}
	switch {
	case err != nil:
	case q.sends():
		ep.done.addSendQueue(&t.traffic)
	default:
		ep.done.Recvs.add(one(n))
	}
}

// The methods below are the queues' ways into the control plane. They take ep.mu.

// whyNot says why a queue is not open.
func (ep *Endpoint) whyNot() error {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.refusal()
}

// failed returns the result of a transfer that has failed with err.
func (ep *Endpoint) failed(t *transfer, err error) error {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.delivery.failed = ep.delivery.failed || t.pushes
	if ep.state == Connected && errors.Is(err, cm.ErrDisconnected) && err != cm.ErrDisconnected { //nolint:errorlint // the bare error gives no reason
		ep.broke(err)
	}
	switch {
	case t.cancelled != nil:
		err = t.cancelled
	case ep.state == Freed:
		err = net.ErrClosed
	case ep.cause != nil && err == cm.ErrDisconnected: //nolint:errorlint // the bare error, which gives no reason
		err = ep.cause
	}
	if t.flush != nil {
		return err
	}
	return ep.opError(t.name(), err)
}

// overlooked follows a transfer that was refused with err, which the caller has not seen.
func (ep *Endpoint) overlooked(t *transfer, err error) {
	ep.abort(fmt.Errorf("a transfer followed one that had failed unnoticed: %w", err))
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.delivery.failed = ep.delivery.failed || t.traffic.Sends.Transfers+t.traffic.Writes.Transfers > 0
}

// abort ends the connection because of a transfer. Its caller may be a completion, which may
// not call the transport. Free waits for the goroutine as for a caller.
func (ep *Endpoint) abort(cause error) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if moved := ep.move(onAbort); !moved {
		return
	}
	ep.cause = disconnected(cause)
	ep.broke(ep.cause)
	ep.gate.Enter()
	go func() {
		ep.id.Disconnect(cause)
		ep.leave()
		defer ep.mu.Unlock()
		ep.ended(nil, 0)
	}()
}
