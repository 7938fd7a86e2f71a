//go:build rdma && linux && cgo

package rdmacm

import (
	"cmp"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/workqueue"
)

// A connection ends in three steps:
//
//  1. end or Disconnect moves to the phase ending, in which nothing more is posted.
//  2. finish tells the peer, takes the buffers back from the device, and completes the
//     transfers. Any goroutine may do that, also while a call is under way.
//  3. release closes the kernel id, once Destroy has given it up.
//
// No call overlaps Destroy, so the calls use the kernel id with no lock or count. The last
// step is put off only for the transport's own sake: while its dialer runs or it awaits an
// event. On iWARP, Disconnect first waits briefly for the peer: see delivery.go.

// Disconnect has no way to pass a cause on: see [cm.Limits.HidesCrashes].
func (id *id) Disconnect(error) {
	id.confirming.Do(id.confirm)
	id.mu.Lock()
	id.silent = true
	id.phase = max(id.phase, ending)
	id.mu.Unlock()
	id.settle()
}

func (id *id) Destroy() {
	id.mu.Lock()
	id.destroyed = true
	dialer := id.dialer
	id.mu.Unlock()
	id.Disconnect(nil)
	if dialer != nil && id.bound.IsValid() { // the port must be free on return
		<-dialer.done
		id.settle()
	}
}

// end is for an end that this side did not ask for. It needs id.mu.
func (id *id) end(cause error) {
	if id.phase < ending {
		id.phase, id.cause = ending, cause
		id.delivery.stopWaiting()
		id.settleLater()
	}
}

func (id *id) abort(cause error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.end(cause)
}

// endError returns nil until the connection ends. It needs id.mu.
func (id *id) endError() error {
	if id.phase < ending {
		return nil
	}
	return cmp.Or(id.cause, cm.ErrDisconnected)
}

func (id *id) over() error {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.endError()
}

// answered notes the awaited event. It needs id.mu.
func (id *id) answered() {
	if id.awaiting && id.phase >= ending {
		id.settleLater()
	}
	id.awaiting = false
}

func (id *id) stopWaiting() {
	id.mu.Lock()
	defer id.mu.Unlock()
	id.awaiting = false
}

func (id *id) settleLater() {
	id.transport.lanes.teardown.Insert(&workqueue.Work{Func: id.settle})
}

// settle takes the steps that are left and possible.
func (id *id) settle() {
	id.device.Lock()
	defer id.device.Unlock()
	id.finish()
	id.abandon()
	id.release()
}

// finish needs id.device. Its device calls fail only if the peer or the device has
// done their work already.
func (id *id) finish() {
	t := id.transport
	id.mu.Lock()
	if id.phase == ended {
		id.mu.Unlock()
		return
	}
	// An iWARP queue pair cannot be destroyed before its handshake is over.
	inHandshake := t.iwarp && !id.established && id.awaiting
	inUse, disconnect := id.recvs.posted+id.sends.posted+id.own.posted > 0 || id.attached != nil || len(id.windows.open) > 0, id.established && !id.peerGone
	// InfiniBand repeats a lost DREQ only while the id lives, which keeps its port.
	if disconnect && !t.iwarp && !id.bound.IsValid() {
		id.awaiting = true
	}
	// Closing the kernel id answers a DREQ too, but the peer should not wait for Destroy.
	owesDREP := id.established && id.peerGone && !t.iwarp && !id.destroyed && id.kernel.exists()
	reported, closed := id.established && !id.silent, id.peerGone || id.halted
	id.mu.Unlock()

	// A DREQ, or the close of a socket, looks the same after a failure and can overtake
	// the report of it. So the device is asked before anything is done to the queue pair.
	failed := reported && !t.iwarp && id.qp.exists() && id.qp.halted()
	if failed || reported && t.iwarp && id.qp.exists() {
		t.drainAsync()
		id.handleInbox()
	}

	// iWARP disconnects through the queue pair. Elsewhere a DREQ starts the peer's
	// timewait, and so must follow the last transfer's packets.
	if disconnect && t.iwarp {
		id.disconnect()
	}
	if id.qp.exists() && (inUse || inHandshake) {
		if err := id.qp.halt(); err == nil {
			id.awaitLastWQE()
		}
		id.drain() // before the queue pair goes, which may discard its completions
	}
	if disconnect && !t.iwarp || owesDREP {
		id.disconnect()
	}
	if !inHandshake {
		id.destroyQP()
	}
	id.conclude(failed, closed)
}

// conclude tells the sink. failed says that the queue pair had stopped by itself, and
// closed that the connection was gone before this side disconnected.
func (id *id) conclude(failed, closed bool) {
	t := id.transport
	id.mu.Lock()
	defer id.mu.Unlock()
	id.stopDialer()
	id.siw.stop()
	// With its RTU lost or late, the peer has been told that this message arrived.
	if !id.established && !t.iwarp && id.hasMessage() {
		id.established = true
		id.sink.Event(id.event(cm.EventEstablished, nil))
	}
	if id.established {
		id.deliver()
	}
	id.fault = cmp.Or(id.fault, id.alarm)
	if failed {
		id.fault = cmp.Or(id.fault, t.unexplained())
	}
	id.mailbox.lookForKey() // a key that has lain unnoticed says what the peer owed
	if !id.silent {
		id.cause = cmp.Or(t.failed(), id.fault, id.cause, id.closeError())
	}
	id.flush()
	id.reportDelivery(closed)
	if !id.silent {
		id.sink.Event(cm.Event{Kind: cm.EventEnded, Err: id.cause})
	}
	id.phase, id.sink = ended, nil
}

func (id *id) disconnect() {
	if id.kernel.disconnect() != nil {
		id.stopWaiting()
	}
}

// abandon answers the peer's last step, if the handshake has ended on this side: a request
// or reply with a reject, and an RTU with a DREQ. It needs id.device.
func (id *id) abandon() {
	if due := id.takeAnswer(); !due || !id.kernel.exists() {
		return
	}
	// The kernel refuses a reject once the RTU has been sent or received.
	if err := id.reject(nil); err != nil && !id.transport.iwarp {
		_ = id.kernel.disconnect() // fails if the peer has gone already
	}
}

// oweAnswer notes that the peer has taken a step of the handshake. It needs id.mu.
func (id *id) oweAnswer() {
	id.owesAnswer = id.phase != connected
	if id.phase >= ending {
		id.settleLater()
	}
}

// takeAnswer reports whether the peer waits for an answer, which the caller must then give.
func (id *id) takeAnswer() bool {
	id.mu.Lock()
	defer id.mu.Unlock()
	due := id.owesAnswer
	id.owesAnswer = false
	return due
}

// release needs id.device.
func (id *id) release() {
	id.mu.Lock()
	if id.awaiting && id.transport.iwarp {
		id.mu.Unlock()
		return
	}
	var kernel cmID
	if id.destroyed && id.dialer == nil && !id.awaiting {
		kernel, id.kernel = id.kernel, cmID{}
		id.transport.forget(id.serial)
	}
	id.mu.Unlock()

	id.destroyQP()
	id.leavePool()
	if kernel.exists() {
		_ = kernel.close()
	}
}
