package endpoint

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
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
	q := &ep.sends
	q.mu.Lock()
	q.checkForHole()
	q.mu.Unlock()
	w, req := ep.watchFlush()
	if w == nil {
		return req
	}
	// Where a Write succeeds only once the peer has it, an empty one is a flush.
	op := cm.Op{Kind: cm.OpWrite}
	if ep.provider.limits.CompletesEarly {
		op.Kind = cm.OpFlush
	}
	t := q.newTransfer()
	t.flush, t.pieces = w, appendPieces(t.pieces, &op, 0)
	t.begin(nil)
	return req
}

// watchFlush returns a Flush's request, and also its watcher if the peer must be asked.
func (ep *Endpoint) watchFlush() (*watcher, *irp.Request) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	switch d := &ep.delivery; {
	case ep.state == Disconnecting || ep.state == Disconnected:
		return nil, ep.await(opFlush)
	case ep.state != Connected:
		return nil, ep.completed(ep.opError(opFlush, ep.refusal()))
	case ep.sends.requests.Load() == 0 && !d.unsettled && !d.failed && d.loss == nil:
		return nil, ep.completed(nil)
	}
	return ep.watch(opFlush)
}

// flushed takes the peer's answer. If there was none, the connection's end decides.
func (ep *Endpoint) flushed(w *watcher, err error) {
	if !errors.Is(err, cm.ErrDisconnected) {
		ep.mu.Lock()
		defer ep.mu.Unlock()
		w.finish(err)
	}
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

// pushed follows the first Send or Write that succeeds. It takes ep.mu.
func (ep *Endpoint) pushed() {
	if ep.provider.limits.CompletesEarly {
		ep.mu.Lock()
		defer ep.mu.Unlock()
		ep.delivery.unsettled = true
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
		ep.provider.deliveries.orphans.Add(-1)
		ep.leaveLossToClose()
	}
	ep.provider.deliveries.end()
}

// lost reports whether there is a loss that the caller has not excused.
func (ep *Endpoint) lost() bool {
	d := &ep.delivery
	return d.loss != nil && (!d.allowDiscard || !errors.Is(d.loss, cm.ErrDiscarded))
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

// leaveLossToClose has the provider's Close report a loss that the caller has not been told of,
// since a freed endpoint has no request left that could.
func (ep *Endpoint) leaveLossToClose() {
	if ep.delivery.untold {
		ep.delivery.untold = false
		ep.provider.deliveries.lose(fmt.Errorf("the connection with %v: %w", ep.remote, ep.delivery.loss))
	}
}

// deliveries sums up a provider's endpoints, also those that are freed.
type deliveries struct {
	orphans atomic.Int64 // the unsettled ones that are freed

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
