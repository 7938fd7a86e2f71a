package endpoint

import (
	"context"
	"net"
	"sync"
)

// Free ends the connection and releases the endpoint. When it returns, every
// request is complete, with [net.ErrClosed] if it was still pending, and nothing
// touches their buffers again. Sends that had completed still reach the peer, or else
// the provider's Close or Shutdown reports their loss.
//
// Free waits for this endpoint's running device call and nothing else: not for the
// peer, an idle worker or a callback. It may be called again, from many goroutines
// and from any callback, and each call returns only when the teardown is done.
func (ep *Endpoint) Free() {
	ep.free()
	ep.provider.ledger.Remove(ep)
}

// free is Free on the provider's behalf, which does not make up for a leak.
func (ep *Endpoint) free() {
	if !ep.shut() {
		return // another call has done the rest
	}
	ep.gate.Close()
	if !ep.provider.noFlush {
		ep.flush()
	}
	if ep.dropped {
		ep.id.Disconnect(errDropped)
	}
	if ep.id != nil {
		ep.id.Destroy() // completes the posted transfers
		ep.hasID.Store(false)
	}
	ep.finish()
}

// flush returns when nothing uses the id, and nothing can start to.
func (ep *Endpoint) flush() {
	ep.work.Close()                         // refuse new work, cancel queued work
	_ = ep.work.Flush(context.Background()) // wait for running work
	ep.gate.Wait()                          // and for calls that are inside the transport
}

// shut closes the endpoint to callers and events. If an earlier Free has done that,
// it waits for that one to finish and returns false.
func (ep *Endpoint) shut() bool {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.move(onFree)
	if !ep.freeing {
		ep.freeing = true
		if ep.inCall() {
			ep.provider.totals.add(func(t *Totals) { t.FlushWaits++ })
		}
		return true
	}
	for !ep.gone {
		if ep.freed == nil {
			ep.freed = sync.NewCond(&ep.mu)
		}
		ep.freed.Wait()
	}
	return false
}

// inCall reports whether the id is in use. It needs ep.mu.
func (ep *Endpoint) inCall() bool { return ep.stepping || ep.gate.Busy() }

// finish completes the requests that waited for the wire.
func (ep *Endpoint) finish() {
	done := ep.traffic()
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.finishHandshake(net.ErrClosed)
	for _, g := range ep.grants {
		g.forget()
	}
	if ep.dropped {
		ep.broke(errDropped)
		ep.held.messages += int32(done.Recvs.Transfers)
	}
	ep.dropHeld()
	ep.leaveLossToClose()
	ep.gone = true
	if ep.delivery.unsettled {
		ep.provider.deliveries.orphans.Add(1)
	}
	ep.notifyWatchers()
	ep.provider.remove(ep, &done)
	if ep.freed != nil {
		ep.freed.Broadcast()
	}
}
