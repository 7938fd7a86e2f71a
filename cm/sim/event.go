package sim

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
)

// lateEvent waits for its own delay, or behind another's.
type lateEvent struct {
	cm.Event
	held bool
}

// Event passes e through the faults to the id's sink. EventSettled is no packet, so it meets none.
func (c *id) Event(e cm.Event) {
	if e.Kind == cm.EventSettled || len(c.late) == 0 && !c.device.fabric.faults.armed.Load() {
		c.sink.Event(e)
		return
	}
	if dropped, delayed, copies := c.device.fate(e.Kind); !dropped {
		c.enqueue(e, delayed, copies)
	}
}

// fate says what the faults do to an event.
func (d *Device) fate(event cm.EventKind) (dropped bool, delayed *Fault, copies int) {
	if f := d.strike(kind{action: drop, event: event}, nil); f != nil {
		return true, nil, 0
	}
	copies = 1
	if f := d.strike(kind{action: repeat, event: event}, nil); f != nil {
		copies = 2
	}
	return false, d.strike(kind{action: delay, event: event}, nil), copies
}

func (c *id) enqueue(e cm.Event, delayed *Fault, copies int) {
	late := &lateEvent{Event: e, held: delayed != nil}
	for range copies {
		c.late = append(c.late, late)
	}
	if delayed != nil {
		delayed.postpone(func() {
			late.held = false
			c.deliver(false)
		})
	}
	c.deliver(false)
}

// deliver sends the late events that are due, or all of them.
func (c *id) deliver(all bool) {
	for len(c.late) > 0 && (all || !c.late[0].held) {
		e := c.late[0].Event
		c.late = c.late[1:]
		c.sink.Event(e)
	}
}

// Inject hands e to every id of the device that is not destroyed, whatever its state,
// as a faulty driver might. The ids themselves don't change.
func (d *Device) Inject(e cm.Event) {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	for _, c := range d.ids.Values() {
		c.sink.Event(e)
	}
}

// request takes c's request, with its padded private data, through the faults.
func (c *id) request(data []byte) {
	l := c.route()
	if l == nil {
		return
	}
	switch dropped, delayed, copies := l.device.fate(cm.EventRequest); {
	case dropped:
	case delayed != nil:
		delayed.postpone(func() {
			if l := c.route(); l != nil {
				c.arrive(l, data, copies)
			}
		})
	default:
		c.arrive(l, data, copies)
	}
}

// route returns the listener that c's request reaches, or else ends c.
func (c *id) route() *listener {
	switch b := c.device.fabric.ports.find(c.remote); {
	case c.qp.Closed():
	case b == nil || b.listener == nil:
		c.qp.End(cmerr.ErrNoListener)
	case c.device.cutOff(b.listener.device):
		c.qp.End(errPartition)
	default:
		return b.listener
	}
	return nil
}

func (c *id) arrive(l *listener, data []byte, copies int) {
	peer := l.offer(c, data)
	if peer == nil {
		c.qp.End(cmerr.ErrFull)
		return
	}
	c.peer, peer.peer = peer, c
	if copies > 1 {
		if stale := l.offer(c, pad(data, len(data))); stale != nil {
			stale.qp.End(cmerr.ErrGaveUp)
		}
	}
}

// offer returns the listener's id for a request from client, or nil if it is refused.
func (l *listener) offer(client *id, data []byte) *id {
	c := l.newID(nil)
	c.phase, c.local, c.remote = requested, client.remote, client.local
	c.sink = l.sink.Request(c, c.event(cm.EventRequest, data))
	if c.sink == nil {
		return nil
	}
	l.adopt(c)
	return c
}
