//go:build rdma && linux && cgo

package rdmacm

import (
	"cmp"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/workqueue"
)

// nextEvent handles one event of the connection manager.
func (t *transport) nextEvent() error {
	e, err := t.events.next()
	switch {
	case err != nil:
		return err
	case e.kind == eventRequest:
		t.request(e)
		return nil
	case e.kind == eventRemoval && e.device == t.context.device():
		t.removed()
	}
	if id := t.findID(e.serial); id != nil {
		id.handle(e)
	}
	return nil
}

// handle ignores an event that does not fit the phase.
func (id *id) handle(e event) {
	id.mu.Lock()
	defer id.mu.Unlock()
	t := id.transport
	switch e.kind {
	case eventAddrChange, eventTimewaitExit:
		// The first is a hint that a bond has failed over, which the connection may
		// well survive. The second matters only to those who reuse queue pairs.
	case eventAddrResolved:
		if id.phase == resolving {
			id.route(e)
		}
	case eventRouteResolved:
		if id.phase == resolving {
			id.phase = resolved
			id.sink.Event(cm.Event{Kind: cm.EventResolved})
		}
	case eventResponse:
		id.oweAnswer()
		if id.phase == connecting {
			id.phase, id.reads.out = replied, min(id.reads.out, e.reads.out)
			id.sink.Event(cm.Event{Kind: cm.EventReply, Data: e.data})
		}
	case eventEstablished:
		if t.iwarp {
			id.answered()
		} else {
			id.oweAnswer()
		}
		switch id.phase {
		case connecting:
			// iWARP drivers disagree on which of the two depths is which.
			id.reads.out = max(e.reads.in, e.reads.out)
			id.establish(e.data)
		case accepting:
			id.establish(nil)
		}
	case eventDisconnected:
		id.answered()
		// The peer was connected, so its DREQ has overtaken the handshake's last step.
		if (id.phase == accepting || id.phase == replied) && e.status == 0 {
			id.establish(nil)
		}
		if _, orderly := id.mailbox.receipt(); orderly {
			e.status = 0 // Intel's NICs reset the socket of a queue pair that is halted as it closes
		}
		id.end(t.eventError(e, false))
		id.peerGone = true
	case eventAddrError, eventRouteError, eventUnreachable, eventRejected, eventConnectError, eventRemoval:
		id.answered()
		id.end(t.eventError(e, id.phase == connecting))
		id.peerGone = true
	}
}

// route takes the second step of resolution. It needs id.mu.
func (id *id) route(e event) {
	t := id.transport
	id.local, id.remote = e.local, e.remote
	if e.device != t.context.device() {
		id.end(fmt.Errorf("%w: the route to %v does not leave through %s: open the device that owns %v, or bind to one of %v",
			cm.ErrUnreachable, e.remote.Addr(), t.Name, e.local.Addr(), t.Addrs))
		return
	}
	id.routing = true
	t.lanes.routes.Insert(&workqueue.Work{Func: id.queryRoute})
}

// queryRoute holds no lock during its call, in which librdmacm may wait for ibacm.
func (id *id) queryRoute() {
	err := id.over()
	if err == nil {
		err = id.kernel.resolveRoute()
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	t := id.transport
	id.routing = false
	if id.phase >= ending {
		id.settleLater()
	} else if err != nil {
		id.end(t.noRoute(err))
	}
}

// nextAsync handles one event of the device, or leaves it in an id's inbox.
func (t *transport) nextAsync() error {
	kind, err := t.fileAsync()
	switch {
	case err != nil:
		return err
	case kind == asyncDeviceFatal:
		t.removed()
	case kind == asyncSRQFailed:
		t.fail(fmt.Errorf("a shared receive queue of %s has failed", t.Name))
	case kind == asyncCQFailed:
		t.fail(fmt.Errorf("a completion queue of %s has failed", t.Name))
	}
	return nil
}

func (t *transport) fileAsync() (asyncKind, error) {
	t.async.Lock()
	defer t.async.Unlock()
	kind, s, err := t.context.nextAsync()
	if id := t.findID(s); id != nil {
		id.inbox.fileEvent(kind)
		id.handleInboxLater()
	}
	return kind, err
}

// drainAsync returns when every event that the device had raised for an id has been filed.
func (t *transport) drainAsync() {
	var err error
	for err == nil {
		err = t.nextAsync()
	}
}

// handleAsync needs id.mu.
func (id *id) handleAsync(kind asyncKind) {
	switch {
	case kind == asyncFirstPacket:
		id.notifyEstablished()
	case kind == asyncLastWQE:
		id.noteLastWQE()
	case kind == asyncBadAccess:
		id.raise(errPeerAccess)
	case id.transport.siw():
		// It also reports the others when the peer merely closes during a transfer.
	default:
		id.raise(errQueuePair)
	}
}

// raise notes an event that has stopped the queue pair. A completion may yet give the true reason:
// some NICs report exhausted retries as a wrong access, or as fatal. It needs id.mu.
func (id *id) raise(alarm error) {
	id.halt(nil)
	id.alarm = cmp.Or(id.alarm, alarm)
	if id.phase == connected {
		id.end(id.alarm)
	}
}

// notifyEstablished is for a packet that has come before the RTU, which may be lost. It needs id.mu.
func (id *id) notifyEstablished() {
	if id.phase == accepting && !id.notified && !id.transport.iwarp {
		id.notified = true
		id.kernel.notifyEstablished()
	}
}
