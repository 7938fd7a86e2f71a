package endpoint

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/irp"
)

// Flush returns a request that succeeds when the peer has every earlier Send and Write: a
// Write is in place, and a message is received or waits there for its receive. Cancelling
// the request changes nothing else. The peer's answer comes behind its messages, so keep
// receiving meanwhile.
//
// It also works once the connection has ended, until Free. It then waits for the delivery
// that goes on in the background, and succeeds if no Send or Write has failed or been lost.
// A loss matches [cm.ErrUndelivered].
func (ep *Endpoint) Flush() *irp.Request {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.checkForHole()
	switch {
	case ep.state != Connected && ep.state != Disconnecting && ep.state != Disconnected:
		return ep.completed(ep.opError(opFlush, ep.refusal()))
	case ep.state != Connected:
		return ep.await(opFlush)
	case !ep.delivery.unsettled && ep.sends.len() == 0 && !ep.delivery.failed && ep.delivery.loss == nil:
		return ep.completed(nil)
	}
	// Where a Write succeeds only once the peer has it, an empty one is a flush.
	kind := cm.OpWrite
	if ep.provider.limits.CompletesEarly {
		kind = cm.OpFlush
	}
	t := ep.newTransfer(kind, nil, cm.Remote{})
	w, req := ep.watch(opFlush)
	t.flush = w
	ep.enqueue(t)
	return req
}

// delivery is the fate of an endpoint's Sends and Writes. It is guarded by ep.mu.
type delivery struct {
	allowDiscard bool  // from cm.Params
	failed       bool  // one of them has failed
	unsettled    bool  // one has succeeded early, and the transport owes EventSettled
	peerLeft     bool  // the peer has ended the connection in order
	untold       bool  // the caller has yet to be told of the loss
	loss         error // from EventSettled
}

// count notes a Send's or Write's result.
func (ep *Endpoint) count(err error) {
	d := &ep.delivery
	d.failed = d.failed || err != nil
	if err == nil && !d.unsettled && ep.provider.limits.CompletesEarly {
		d.unsettled = true
		ep.provider.deliveries.begin()
	}
}

// settled handles EventSettled, which may come after Free.
func (ep *Endpoint) settled(loss error) {
	d := &ep.delivery
	if !d.unsettled {
		return
	}
	d.unsettled, d.loss = false, loss
	if ep.lost() {
		d.untold = true
		ep.provider.totals.add(func(t *Totals) { t.Undelivered++ })
		ep.warn("completed transfers may not have been delivered", slog.String("cause", loss.Error()))
	}
	ep.notifyWatchers()
	if ep.gone {
		ep.leaveLossToClose()
	}
	ep.provider.deliveries.end()
}

// lost reports whether there is a loss that the caller has not excused.
func (ep *Endpoint) lost() bool {
	d := &ep.delivery
	return d.loss != nil && (!d.allowDiscard || !errors.Is(d.loss, cmerr.ErrDiscarded))
}

// flushResult is that of a Flush on a connection that has ended and is settled.
func (ep *Endpoint) flushResult() error {
	switch {
	case ep.delivery.loss != nil:
		ep.delivery.untold = false
		return disconnected(ep.delivery.loss)
	case ep.delivery.failed:
		return disconnected(ep.cause)
	}
	return nil
}

// leaveLossToClose is for an endpoint that has no request left through which to tell.
func (ep *Endpoint) leaveLossToClose() {
	if ep.delivery.untold {
		ep.delivery.untold = false
		ep.provider.deliveries.lose(fmt.Errorf("the connection with %v: %w", ep.remote, ep.delivery.loss))
	}
}

// deliveries sums up a provider's endpoints, also those that are freed.
type deliveries struct {
	mu        sync.Mutex
	unsettled int
	settled   chan struct{} // made on demand; closed when unsettled falls to 0
	losses    int
	firstLoss error
}

func (d *deliveries) begin() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsettled++
}

func (d *deliveries) end() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsettled--
	if d.unsettled == 0 && d.settled != nil {
		close(d.settled)
		d.settled = nil
	}
}

// pending returns a channel that is closed when all are settled, or nil if they are.
func (d *deliveries) pending() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.unsettled > 0 && d.settled == nil {
		d.settled = make(chan struct{})
	}
	return d.settled
}

func (d *deliveries) lose(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.losses++
	if d.losses == 1 {
		d.firstLoss = err
	}
}

func (d *deliveries) err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.losses > 1 {
		return fmt.Errorf("%w (the first of %d connections)", d.firstLoss, d.losses)
	}
	return d.firstLoss
}
