package sim

import (
	"cmp"
	"errors"
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/hostport"
	"github.com/wv/wv/internal/list"
)

// phase is an id's place in InfiniBand's three-way handshake.
//
//	active:  fresh -> resolved -> connecting -> replied -> established
//	passive: requested -> accepted -> established
//
// In any phase, a closed queue pair means that the connection has ended.
type phase uint8

const (
	fresh phase = iota
	resolved
	connecting
	replied
	requested
	accepted
	established
)

// id is guarded by the fabric's lock.
type id struct {
	transport     *transport
	device        *Device
	member        list.Node[id] // of device.ids
	sink          cm.Sink
	late          []*lateEvent
	phase         phase
	destroyed     bool
	stalled       bool // a fault holds the connection's transfers back
	peer          *id  // nil before the request and after the end
	lag           *lag // nil unless something is in flight
	binding       *binding
	local, remote hostport.Addr
	qp            soft.QP
}

// trap records a call that finds the id destroyed.
func (c *id) trap(call Call) error {
	if !c.destroyed {
		return nil
	}
	f := c.device.fabric
	f.stats.UseAfterDestroy++
	return f.violate(fmt.Errorf("sim: %s used a destroyed id", call))
}

// step runs one call of the handshake, which is valid only in phase want. A slow
// call spends the device delay first, so that a Destroy meanwhile is trapped too.
func (c *id) step(call Call, want phase, slow bool, do func() error) error {
	injected := c.device.begin(call)
	f := c.device.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	if slow && !c.destroyed {
		f.delay()
	}
	switch err := c.trap(call); {
	case err != nil:
		return err
	case c.qp.Closed():
		return c.qp.Err()
	case c.phase != want:
		return f.violate(fmt.Errorf("sim: %s out of order", call))
	case injected != nil:
		return injected
	}
	return do()
}

func (c *id) Bind(addr string) (local net.Addr, err error) {
	err = c.step(Bind, fresh, false, func() error {
		b, err := c.device.fabric.ports.bind(addr, nil)
		if err == nil {
			c.binding, local = b, &b.addr
		}
		return err
	})
	return local, err
}

func (c *id) Resolve(addr string) (done bool, err error) {
	err = c.step(Resolve, fresh, false, func() (err error) {
		c.remote, err = parse(addr)
		if err != nil {
			return err
		}
		if c.binding != nil {
			c.local = c.binding.addr
		} else {
			c.local = hostport.Addr{Net: network, Host: hostport.Any, Port: c.device.fabric.ports.ephemeral()}
		}
		for _, a := range []*hostport.Addr{&c.local, &c.remote} {
			if a.Host == hostport.Any {
				a.Host = hostport.Loopback
			}
		}
		c.phase = resolved
		// The answer is an event only when a fault waits for that.
		dropped, delayed, copies := c.device.fate(cm.EventResolved)
		done = delayed == nil && copies == 1
		if !done && !dropped {
			c.enqueue(cm.Event{Kind: cm.EventResolved}, delayed, copies)
		}
		return nil
	})
	return done, err
}

func (c *id) Connect(p cm.Params) error {
	data := pad(p.PrivateData, limits.ConnectData)
	return c.step(Connect, resolved, true, func() error {
		if err := c.fits(p.PrivateData, limits.ConnectData); err != nil {
			return err
		}
		c.phase = connecting
		c.request(data)
		return nil
	})
}

func (c *id) Accept(p cm.Params) error {
	data := pad(p.PrivateData, limits.AcceptData)
	return c.step(Accept, requested, true, func() error {
		if err := c.fits(p.PrivateData, limits.AcceptData); err != nil {
			return err
		}
		c.phase, c.peer.phase = accepted, replied
		c.peer.Event(c.peer.event(cm.EventReply, data))
		return nil
	})
}

func (c *id) Establish() error {
	return c.step(Establish, replied, false, func() error {
		for _, end := range []*id{c.peer, c} {
			end.phase = established
			end.qp.Start(readDepth, readDepth)
			end.Event(end.event(cm.EventEstablished, nil))
		}
		return nil
	})
}

func (c *id) Reject(data []byte) error {
	return c.step(Reject, requested, false, func() error {
		if err := c.fits(data, limits.RejectData); err != nil {
			return err
		}
		c.decline(&cm.RejectError{Data: pad(data, limits.RejectData)})
		return nil
	})
}

func (c *id) Refuse() error {
	return c.step(Reject, requested, false, func() error {
		c.decline(cmerr.ErrFull)
		return nil
	})
}

// decline ends an unanswered request, whose client gets that answer.
func (c *id) decline(answer error) {
	c.peer.qp.End(answer)
	c.disconnect(nil)
}

func (c *id) RecvFrom(pool cm.RecvPool, receiver cm.Receiver) error {
	return soft.Attach(c, pool, receiver)
}

// As on a NIC, no message waits. And nothing is ever left for a waiter to do.
func (c *id) RecvStream(cm.Inbox) (cm.Stream, error) { return nil, errors.ErrUnsupported }
func (c *id) Flow() cm.Flow                          { return cm.Flow{} }
func (c *id) Poller() cm.Poller                      { return nil }

func (c *id) Disconnect(cause error) {
	_ = c.device.begin(Disconnect)
	c.device.fabric.mu.Lock()
	defer c.device.fabric.mu.Unlock()
	if err := c.trap(Disconnect); err == nil {
		c.disconnect(cause)
	}
}

func (c *id) Destroy() {
	_ = c.device.begin(Destroy)
	f := c.device.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := c.trap(Destroy); err != nil {
		return
	}
	c.disconnect(nil)
	c.destroyed = true
	c.transport.forget(c)
	if c.binding != nil {
		f.ports.release(c.binding)
	}
}

// disconnect ends both sides. An unanswered request is rejected with no data.
func (c *id) disconnect(cause error) {
	c.qp.Disconnect(cause)
	c.late = nil
	peer := c.peer
	if peer == nil {
		return
	}
	switch c.phase {
	case established:
		c.part()
	case requested:
		peer.qp.End(&cm.RejectError{Data: pad(nil, limits.RejectData)})
	default:
		peer.qp.End(cmerr.ErrGaveUp)
	}
	c.peer, peer.peer = nil, nil
}

// sever breaks the connection, with a cause for each side. What is in flight is lost.
func (c *id) sever(here, there error) {
	peer := c.peer
	if peer == nil {
		c.qp.End(here)
		return
	}
	c.peer, peer.peer = nil, nil
	c.cut(here)
	peer.cut(there)
}

// cut is sever for one side.
func (c *id) cut(cause error) {
	if lost := c.dropLag(); lost == nil {
		c.qp.Confirm()
	}
	c.qp.Abandon(cmp.Or(cause, cm.ErrDiscarded))
	c.qp.End(cause)
}

func (c *id) event(kind cm.EventKind, data []byte) cm.Event {
	return cm.Event{Kind: kind, Data: data, Local: &c.local, Remote: &c.remote}
}

// fits records private data that the caller should have refused.
func (c *id) fits(data []byte, limit int) error {
	if len(data) > limit {
		return c.device.fabric.violate(fmt.Errorf("sim: %d bytes of private data, and the limit is %d", len(data), limit))
	}
	return nil
}

func pad(data []byte, size int) []byte {
	padded := make([]byte, size)
	copy(padded, data)
	return padded
}
