package endpoint

import (
	"errors"
	"fmt"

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
	q := &ep.dataPlane().sends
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

// maxAbandoned keeps cancelled Flushes, which stay with the transport, from adding up to [MaxPending].
const maxAbandoned = 1 << 16

// watchFlush returns a Flush's request, and also its watcher if the peer must be asked.
func (ep *Endpoint) watchFlush() (*watcher, *irp.Request) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	switch {
	case ep.state == Disconnecting || ep.state == Disconnected:
		return nil, ep.await(opFlush)
	case ep.state != Connected:
		return nil, ep.completed(ep.opError(opFlush, ep.refusal()))
	case ep.pendingSends() == 0 && ep.end.nothingToConfirm():
		return nil, ep.completed(nil)
	case ep.end.abandoned >= maxAbandoned:
		return nil, ep.completed(ep.opError(opFlush, fmt.Errorf("%w: the peer has yet to answer %d Flushes that were cancelled", cm.ErrLimit, maxAbandoned)))
	}
	return ep.watch(opFlush)
}

// flushed takes the peer's answer. If there was none, the connection's end decides.
func (ep *Endpoint) flushed(w *watcher, err error) {
	if !errors.Is(err, cm.ErrDisconnected) {
		ep.mu.Lock()
		defer ep.mu.Unlock()
		if !w.member.Linked() {
			ep.end.abandoned--
		}
		w.finish(err)
	}
}
