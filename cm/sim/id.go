package sim

import (
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/hostport"
	"github.com/wv/wv/internal/swqp"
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
	device        *device
	phase         phase
	destroyed     bool
	peer          *id // nil before the request and after the end
	binding       *binding
	local, remote hostport.Addr
	qp            swqp.QP
}

// trap records a call that finds the id destroyed.
func (c *id) trap(call string) error {
	if !c.destroyed {
		return nil
	}
	f := c.device.fabric
	f.stats.UseAfterDestroy++
	return f.violate(fmt.Errorf("sim: %s used a destroyed id", call))
}

// step runs one call of the handshake, which is valid only in phase want. A slow
// call spends the device delay first, so that a Destroy meanwhile is trapped too.
func (c *id) step(call string, want phase, slow bool, do func() error) error {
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
	}
	return do()
}

func (c *id) Bind(addr string) (local net.Addr, err error) {
	err = c.step("Bind", fresh, false, func() error {
		b, err := c.device.fabric.ports.bind(addr, nil)
		if err == nil {
			c.binding, local = b, &b.addr
		}
		return err
	})
	return local, err
}

func (c *id) Resolve(addr string) (done bool, err error) {
	return true, c.step("Resolve", fresh, false, func() (err error) {
		if c.remote, err = parse(addr); err != nil {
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
		return nil
	})
}

func (c *id) Connect(p cm.Params) error {
	return c.step("Connect", resolved, true, func() error {
		if err := c.fits(p.PrivateData, limits.ConnectData); err != nil {
			return err
		}
		c.phase = connecting
		b := c.device.fabric.ports.find(c.remote)
		if b == nil || b.listener == nil {
			c.qp.End(fmt.Errorf("%w: nobody listens there", cm.ErrRefused))
			return nil
		}
		peer := b.listener.device.newID(nil)
		peer.phase, peer.local, peer.remote = requested, c.remote, c.local
		peer.qp.Sink = b.listener.sink.Request(peer, peer.event(cm.EventRequest, pad(p.PrivateData, limits.ConnectData)))
		if peer.qp.Sink == nil {
			c.qp.End(fmt.Errorf("%w: the listener is full", cm.ErrRefused))
			return nil
		}
		peer.device.count(1)
		c.peer, peer.peer = peer, c
		return nil
	})
}

func (c *id) Accept(p cm.Params) error {
	return c.step("Accept", requested, true, func() error {
		if err := c.fits(p.PrivateData, limits.AcceptData); err != nil {
			return err
		}
		c.phase, c.peer.phase = accepted, replied
		c.peer.qp.Sink.Event(c.peer.event(cm.EventReply, pad(p.PrivateData, limits.AcceptData)))
		return nil
	})
}

func (c *id) Establish() error {
	return c.step("Establish", replied, false, func() error {
		for _, end := range []*id{c.peer, c} {
			end.phase = established
			end.qp.Start(swqp.ReadDepth, swqp.ReadDepth)
			end.qp.Sink.Event(end.event(cm.EventEstablished, nil))
		}
		return nil
	})
}

func (c *id) Reject(data []byte) error {
	return c.step("Reject", requested, false, func() error {
		if err := c.fits(data, limits.RejectData); err != nil {
			return err
		}
		c.disconnect(data)
		return nil
	})
}

func (c *id) Disconnect() {
	c.device.fabric.mu.Lock()
	defer c.device.fabric.mu.Unlock()
	if c.trap("Disconnect") == nil {
		c.disconnect(nil)
	}
}

func (c *id) Destroy() {
	f := c.device.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	if c.trap("Destroy") != nil {
		return
	}
	c.disconnect(nil)
	c.destroyed = true
	c.device.count(-1)
	if c.binding != nil {
		f.ports.release(c.binding)
	}
}

// disconnect ends both sides. An unanswered request is rejected with data.
func (c *id) disconnect(data []byte) {
	c.qp.Disconnect()
	peer := c.peer
	if peer == nil {
		return
	}
	c.peer, peer.peer = nil, nil
	switch c.phase {
	case established:
		peer.qp.End(nil)
	case requested:
		peer.qp.End(&cm.RejectError{Data: pad(data, limits.RejectData)})
	default:
		peer.qp.End(fmt.Errorf("%w: the peer gave up the handshake", cm.ErrDisconnected))
	}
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
