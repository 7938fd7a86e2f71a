package endpoint

import (
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/workqueue"
)

const opConnect, opAccept = "connect", "accept"

// handshake is an endpoint's one Connect or Accept, and the work that makes its device calls.
type handshake struct {
	owner workqueue.Owner
	step  workqueue.Work // the next device call
	ep    *Endpoint

	// Guarded by ep.mu.
	complete bool // its request is
	op       string
	params   cm.Params
	stepped  State // the last state whose device call has begun
	stepping bool  // the work is in that call

	place // guarded by provider.handshakes.mu
}

// spareHandshakes have been flushed by Free. They are half of what a connection would allocate.
var spareHandshakes = sync.Pool{New: func() any {
	h := new(handshake)
	h.step.Func = h.runStep
	return h
}}

// recycle follows the flush, after which nothing else refers to h.
func (h *handshake) recycle() {
	*h = handshake{step: workqueue.Work{Func: h.step.Func}}
	spareHandshakes.Put(h)
}

// pending reports whether the request has yet to complete. h may be nil.
func (h *handshake) pending() bool { return h != nil && !h.complete }

// failure returns the request's result for the transport's err. An Accept fails
// because its client has gone, however the transport words that.
func (h *handshake) failure(err error) error {
	if err == nil || h.op == opAccept {
		return disconnected(err)
	}
	return err
}

// runStep is the endpoint's work: the device call that its state asks for.
func (h *handshake) runStep() {
	ep := h.ep
	ep.mu.Lock()
	defer ep.mu.Unlock()
	for again := true; again && h.stepped != ep.state; {
		h.stepped, h.stepping = ep.state, true
		state, target, params := ep.state, ep.peer.target, h.params
		ep.mu.Unlock()

		// Free may begin at this moment. Its flush is what keeps the id alive.
		resolved, err := deviceCall(ep.id, state, target, params)

		ep.mu.Lock()
		h.stepping = false
		if err != nil {
			ep.abortHandshake(h.failure(err), disconnected(err))
		}
		again = resolved && ep.move(onResolved)
	}
}

func deviceCall(id cm.ID, state State, target string, params cm.Params) (resolved bool, err error) {
	switch state {
	case resolving:
		return id.Resolve(target)
	case Connecting:
		return false, id.Connect(params)
	case establishing:
		return false, id.Establish()
	case Accepting:
		return false, id.Accept(params)
	default:
		return false, nil
	}
}

// The endpoint's methods below need ep.mu.

func (ep *Endpoint) startHandshake(op string, params cm.Params) *irp.Request {
	h := spareHandshakes.Get().(*handshake)
	h.owner.Queue, h.ep, h.op, h.params = ep.provider.queue, ep, op, params
	ep.handshake, ep.end.allowDiscard = h, params.AllowDiscard
	return ep.start(&ep.opening, (*handshakeCanceler)(ep))
}

// submit is all that sync mode changes: it then releases ep.mu, and runs the work itself. If the
// work is refused, Free has begun, and completes the request.
func (ep *Endpoint) submit() {
	h := ep.handshake
	if ep.provider.config.Sync {
		ep.enter()
		defer ep.leave()
		h.owner.Run(&h.step)
	} else {
		h.owner.Insert(&h.step)
	}
}

// finishHandshake completes the Connect or Accept, if one is pending.
func (ep *Endpoint) finishHandshake(err error) {
	h := ep.handshake
	if !h.pending() {
		return
	}
	ep.provider.handshakes.leave(h, err)
	if err != nil {
		ep.countFailure(err)
	}
	ep.complete(&ep.opening, h.op, err)
	h.complete, h.params = true, cm.Params{}
}

// giveUpHandshake comes before the user's own call fails a pending Connect or Accept. Only the first
// report of a failure counts, and the request's error would not show whose doing it was.
func (ep *Endpoint) giveUpHandshake(cause error) {
	if ep.handshake.pending() {
		ep.countFailure(cmerr.GivenUp(cause))
	}
}

// abortHandshake fails a pending Connect or Accept with err, and ends the connection for the
// given cause. It releases ep.mu meanwhile.
func (ep *Endpoint) abortHandshake(err, cause error) {
	if !ep.handshake.pending() {
		return
	}
	if ended := ep.hangUp(onAbort, cause, err); !ended {
		ep.finishHandshake(err) // Free has begun, and may be waiting for a device call.
	}
}

type handshakeCanceler Endpoint

func (c *handshakeCanceler) Cancel(err error) {
	ep := (*Endpoint)(c)
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.giveUpHandshake(err)
	ep.abortHandshake(err, errCancelled)
}

// timeOut runs when a handshake's ConnectTimeout has passed. It takes ep.mu.
func (ep *Endpoint) timeOut() {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	err := timeoutError(ep.provider.config.ConnectTimeout)
	ep.abortHandshake(err, disconnected(err))
}
