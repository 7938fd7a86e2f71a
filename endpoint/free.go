package endpoint

import (
	"context"
	"net"
	"sync"

	"github.com/wv/wv/internal/stack"
)

// Free ends the connection and releases the endpoint. When it returns, every
// request is complete, with [net.ErrClosed] if it was still pending, and nothing
// touches their buffers again. Sends that had completed still reach the peer, or else
// the provider's Close or Shutdown reports their loss.
//
// Free waits for this endpoint's running device call and nothing else: not for the
// peer, an idle worker or a callback. It may be called again, from many goroutines
// and from any callback, and each call returns only when the teardown is done.
//
// On a link it gives the peer a moment in two cases, of up to 250 ms each: to stop a large transfer that
// an RDMA device is moving (2 s on mux, see docs/reference/direct.md), and to finish a move to a better path.
func (ep *Endpoint) Free() {
	stack.Grow()
	ep.free()
	ep.provider.ledger.Remove(ep)
}

// free is Free on the provider's behalf, which does not make up for a leak.
func (ep *Endpoint) free() {
	h, dropped, first := ep.shut()
	if !first {
		return // another call has done the rest
	}
	ep.gate.Close()
	if !ep.provider.noFlush {
		ep.flush(h)
	}
	if dropped {
		ep.id.Disconnect(errDropped)
	}
	if ep.id != nil {
		ep.id.Destroy() // completes the posted transfers
		ep.hasID.Store(false)
	}
	ep.finish(dropped)
}

// flush returns when nothing uses the id, and nothing can start to. h may be nil.
func (ep *Endpoint) flush(h *handshake) {
	if h != nil {
		h.owner.Close()                         // refuse new work, cancel queued work
		_ = h.owner.Flush(context.Background()) // wait for running work
	}
	ep.gate.Wait() // and for calls that are inside the transport
}

// shut closes the endpoint to callers and events. If an earlier Free has done that,
// it waits for that one to finish, and first is false.
func (ep *Endpoint) shut() (h *handshake, dropped, first bool) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.move(onFree)
	e := &ep.end
	if e.release == unfreed {
		e.release = freeing
		if ep.inCall() {
			ep.provider.totals.add(func(t *Totals) { t.FlushWaits++ })
		}
		return ep.handshake, ep.claim == unclaimed && ep.established, true
	}
	for e.release != gone {
		if e.freed == nil {
			e.freed = sync.NewCond(&ep.mu)
		}
		e.freed.Wait()
	}
	return nil, false, false
}

// inCall reports whether the id is in use. It needs ep.mu.
func (ep *Endpoint) inCall() bool {
	return ep.handshake != nil && ep.handshake.stepping || ep.gate.Busy()
}

// finish completes the requests that waited for the wire. If the endpoint was dropped, no
// application has seen what it had received.
func (ep *Endpoint) finish(dropped bool) {
	d := ep.data.Load()
	done := d.traffic()
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.giveUpHandshake(net.ErrClosed)
	ep.finishHandshake(net.ErrClosed)
	if h := ep.handshake; h != nil && !ep.provider.noFlush {
		ep.handshake = nil
		h.recycle()
	}
	d.forgetGrants()
	e := &ep.end
	if dropped {
		ep.countFailure(errDropped)
		e.unreceived += int32(done.Recvs.Transfers)
		ep.loseUnreceived()
	}
	ep.discardUnreceived()
	ep.leaveLossToClose()
	e.release = gone
	if e.delivery == unconfirmed {
		ep.provider.deliveries.orphans.Add(1)
	}
	ep.notifyWatchers()
	ep.provider.remove(ep, &done)
	if e.freed != nil {
		e.freed.Broadcast()
	}
}
