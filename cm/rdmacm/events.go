//go:build rdma && linux && cgo

package rdmacm

import (
	"cmp"
	"fmt"

	"github.com/wv/wv/cm"
)

// nextEvent handles one event of the connection manager.
func (t *transport) nextEvent() error {
	t.handling.Lock()
	defer t.handling.Unlock()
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

// awaitEvent returns when every event that had been taken from the kernel is handled.
func (t *transport) awaitEvent() {
	t.handling.Lock()
	defer t.handling.Unlock()
}

// handle ignores an event that does not fit the phase.
func (id *id) handle(e event) {
	id.mu.Lock()
	defer id.mu.Unlock()
	t := id.transport
	if id.dialer != nil && !id.kernel.exists() {
		return // it is about an address that has been given up
	}
	switch e.kind {
	case eventAddrChange, eventTimewaitExit:
		// The first is a hint that a bond has failed over, which the connection may
		// well survive. The second matters only to those who reuse queue pairs.
	case eventAddrResolved, eventRouteResolved:
		id.passToDialer(e)
	case eventResponse:
		id.oweAnswer()
		if id.phase == connecting {
			id.stopDialer()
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
			id.stopDialer()
			if !t.replyHidesDepths {
				id.reads.out = max(e.reads.in, e.reads.out) // iWARP drivers disagree on which is which
			}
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
		if passed := id.passToDialer(e); passed {
			return
		}
		id.end(t.eventError(e, id.phase == connecting))
		id.peerGone = true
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
	case id.transport.closeLooksFaulty:
		// The peer may merely have closed, and the connection manager's event follows.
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
