//go:build rdma && linux && cgo

package rdmacm

import (
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/fifo"
)

// lastWQETimeout bounds the wait for a device that should raise that event and does not.
const lastWQETimeout = 100 * time.Millisecond

// attachment is an id's use of a pool. Each slot that its queue pair takes goes either to the
// receiver or back to the pool.
type attachment struct {
	pool     *recvPool
	receiver cm.Receiver
	lastWQE  chan struct{}       // the halted queue pair has completed every slot that it took
	counted  bool                // among the pool's users; guarded by id.device
	refused  bool                // a message, so that no later one may be delivered; guarded by id.mu
	arrived  fifo.Queue[message] // and not delivered yet; guarded by id.mu
}

type message struct {
	slot, n int
	info    cm.MessageInfo
}

// pool returns nil for an id with receives of its own.
func (id *id) pool() *recvPool {
	if id.attached == nil {
		return nil
	}
	return id.attached.pool
}

// slotCompleted needs id.mu.
func (id *id) slotCompleted(c *completion) {
	a, slot := id.attached, int(c.tag()&numberMask)
	switch {
	case c.result() != workDone:
		a.pool.Post(slot)
		id.halt(id.transport.workError(cm.OpRecv, c.result()))
	case id.phase == ended, a.refused:
		a.pool.Post(slot)
	default:
		n, info, err := id.arrived(c, a.pool.buffer(slot))
		if err != nil {
			a.refused = true
			a.pool.Post(slot)
			id.halt(err)
			return
		}
		a.arrived.Push(message{slot, n, info})
		id.siw.heard()
	}
}

// hasMessage reports whether a message waits for the connection to be established. It needs id.mu.
func (id *id) hasMessage() bool {
	if a := id.attached; a != nil {
		return a.arrived.Len() > 0
	}
	return id.recvs.Len() > 0 && id.recvs.At(0).done
}

// deliverSlots needs id.mu.
func (id *id) deliverSlots() {
	for a := id.attached; a != nil && a.arrived.Len() > 0; {
		m := a.arrived.Pop()
		id.delivery.received++
		a.receiver.Received(m.slot, a.pool.buffer(m.slot)[:m.n], m.info)
	}
}

// flushSlots is for the messages of a connection that was never established. It needs id.mu.
func (id *id) flushSlots() {
	for a := id.attached; a != nil && a.arrived.Len() > 0; {
		a.pool.Post(a.arrived.Pop().slot)
	}
}

// awaitLastWQE follows the halt of the queue pair. Destroying that any sooner could lose the
// slot of a message that was half placed.
func (id *id) awaitLastWQE() {
	if id.attached == nil {
		return
	}
	switch id.transport.slotReturn {
	case atLastWQE:
		id.await(id.attached.lastWQE, lastWQETimeout)
	case afterSoftIRQs:
		awaitSoftIRQs()
	case insideHalt:
	}
}

func (id *id) noteLastWQE() {
	if id.attached != nil {
		select {
		case id.attached.lastWQE <- struct{}{}:
		default:
		}
	}
}

// joinPool precedes the making of the queue pair. It needs id.device.
func (id *id) joinPool() (srq verbsSRQ) {
	if a := id.attached; a != nil {
		a.pool.users.Add(1)
		a.counted, srq = true, a.pool.srq
	}
	return srq
}

// leavePool follows the last slot's return. It needs id.device.
func (id *id) leavePool() {
	if a := id.attached; a != nil && a.counted {
		a.counted = false
		_ = a.pool.leave() // fails only if the device has gone
	}
}
