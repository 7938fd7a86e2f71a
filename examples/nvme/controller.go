package main

import (
	"errors"
	"sync/atomic"
	"time"
)

const (
	anyController    = 0xffff // what a host asks for on its admin queue
	lastControllerID = 0xffef
	// keepAliveUnit is what a host's keep-alive timeout is rounded up to.
	keepAliveUnit = 10 * time.Second
)

var errNoAdminQueue = errors.New("the controller's admin queue has ended")

// controller is one host's view of the target. It lasts as long as its admin queue.
type controller struct {
	id        uint16
	host      host
	keepAlive time.Duration // 0 means for ever
	config    atomic.Uint32 // the property CC

	queues [1 + maxIOQueues]*queue // guarded by target.mu
}

func (c *controller) enabled() bool { return c.config.Load()&1 != 0 }

// execute checks a command and does it, with no I/O. data is what the host has sent, or else the
// place for what it will get: a command that succeeds has filled all of that.
func (q *queue) execute(c *command, data []byte) (result uint64, s status) {
	ctrl, fabrics := q.controller.Load(), c.opcode() == opFabrics
	switch {
	case fabrics && c.fabricsType() == connect:
		return q.target.connect(q, c, data)
	case ctrl == nil:
		return 0, outOfSequence
	case fabrics && q.id == 0:
		return ctrl.property(c)
	case !ctrl.enabled():
		return 0, outOfSequence
	case q.id == 0:
		return q.admin(ctrl, c, data)
	}
	return 0, q.target.disk.execute(c, data)
}

// The result of a Connect that fails with badConnectField is the field's offset, with bit 16 set
// if that is in the data.
const (
	fieldQueueID    = 42
	fieldDepth      = 44
	fieldController = 1<<16 | 16
	fieldSubsystem  = 1<<16 | 256
	fieldHost       = 1<<16 | 512
)

// connect makes a controller for an admin queue, and joins an I/O queue to the one that it names.
func (t *target) connect(q *queue, c *command, data []byte) (result uint64, s status) {
	d, s := parseConnectData(data)
	t.mu.Lock()
	defer t.mu.Unlock()
	ctrl := t.controllers[d.controller]
	switch {
	case s != success:
		return 0, s
	case q.controller.Load() != nil:
		return 0, outOfSequence
	case le.Uint16(c[40:]) != 0:
		return 0, badConnectFormat
	case le.Uint16(c[fieldQueueID:]) != q.id:
		return fieldQueueID, badConnectField
	case int(le.Uint16(c[fieldDepth:]))+1 != q.depth:
		return fieldDepth, badConnectField
	case d.subsystem != t.nqn:
		t.log.Warn("a host asks for another name", "nqn", d.subsystem)
		return fieldSubsystem, badConnectField
	case q.id == 0 && d.controller != anyController, q.id != 0 && ctrl == nil:
		return fieldController, badConnectField
	case q.id == 0:
		ctrl = t.newController(d.host, time.Duration(c.word(12))*time.Millisecond)
	case d.host != ctrl.host:
		return fieldHost, badConnectField
	case !ctrl.enabled() || ctrl.queues[q.id] != nil:
		return 0, outOfSequence
	}
	ctrl.queues[q.id] = q
	q.controller.Store(ctrl)
	q.silence.Stop()
	if q.id == 0 {
		q.keepAlive(ctrl)
	}
	return uint64(ctrl.id), success
}

// newController needs t.mu. It finds a free id, since there are far more of those than connections.
func (t *target) newController(h host, keepAlive time.Duration) *controller {
	t.lastID = t.lastID%lastControllerID + 1
	for t.controllers[t.lastID] != nil {
		t.lastID = t.lastID%lastControllerID + 1
	}
	ctrl := &controller{id: t.lastID, host: h, keepAlive: (keepAlive + keepAliveUnit - 1).Truncate(keepAliveUnit)}
	t.controllers[ctrl.id] = ctrl
	t.log.Info("new controller", "id", ctrl.id, "host", h.nqn)
	return ctrl
}

// keepAlive starts the admin queue's time afresh. Nothing else tells a device that an idle peer has vanished.
func (q *queue) keepAlive(ctrl *controller) {
	if ctrl.keepAlive > 0 {
		q.silence.Reset(ctrl.keepAlive)
	}
}

// leave follows a queue's last command. An admin queue takes its controller's others with it.
func (t *target) leave(q *queue) {
	ctrl := q.controller.Load()
	if ctrl == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	ctrl.queues[q.id] = nil
	if q.id != 0 {
		return
	}
	delete(t.controllers, ctrl.id)
	for _, other := range ctrl.queues {
		if other != nil {
			other.end(errNoAdminQueue)
		}
	}
}
