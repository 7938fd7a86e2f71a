package endpoint

import (
	"cmp"
	"errors"
	"net"

	"github.com/wv/wv/cm"
)

// completed takes the result of a chain, which is t's last if last is set. fault is from
// copying out what the transport has filled.
func (q *queue) completed(t *transfer, last bool, n int, err, fault error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if fault != nil {
		q.fault = cmp.Or(q.fault, fault)
		q.ep.abort(fault)
	}
	if q.fault != nil || err != nil {
		err = disconnected(cmp.Or(q.fault, err))
	}
	if !q.isSendQueue() && q.ep.current().over() {
		q.ep.receivedAfterEnd(err)
	}
	if last {
		q.finish(t, n, err)
	}
	if q.backlog != nil {
		q.posted--
		q.resume()
	}
}

// finish completes a transfer's request. A batch may be in use again as soon as it has.
func (q *queue) finish(t *transfer, n int, err error) {
	ep := q.ep
	q.account(t, n, err)
	if err != nil {
		n, err = 0, ep.transferFailed(t.ticket, t.pushes, err)
	} else if t.pushes && !q.sent {
		q.firstSent()
	}
	switch {
	case t.flush != nil:
		ep.flushed(t.flush, err)
	case err != nil:
		q.complete(t.ticket, 0, ep.opError(t.name(), err))
	default:
		q.complete(t.ticket, n, nil)
	}
}

func (q *queue) firstSent() {
	q.sent = true
	if q.ep.provider.limits.CompletesEarly {
		q.ep.sentEarly()
	}
}

// complete gives a request its result.
func (q *queue) complete(t *ticket, n int, err error) {
	ep := q.ep
	ep.provider.ledger.Remove(&t.packet)
	if q.cancelled != nil {
		delete(q.cancelled, t)
	}
	q.requests.Add(-1)
	t.packet.Complete(n, err)
	if ep.current() == Disconnected {
		ep.mu.Lock()
		ep.notifyWatchers()
		ep.mu.Unlock()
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

// transferFailed returns the result of a transfer that has failed with err. It needs the lock of t's queue, and takes ep.mu.
func (ep *Endpoint) transferFailed(t *ticket, pushes bool, err error) error {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.end.sendFailed = ep.end.sendFailed || pushes
	unexplained := err == cm.ErrDisconnected //nolint:errorlint // the bare error gives no reason
	if ep.state == Connected && errors.Is(err, cm.ErrDisconnected) && !unexplained {
		ep.countFailure(err)
	}
	switch {
	case t.queue.cancelled[t] != nil:
		err = t.queue.cancelled[t]
	case ep.state == Freed:
		err = net.ErrClosed
	case ep.end.cause != nil && unexplained:
		err = ep.end.cause
	}
	return err
}
