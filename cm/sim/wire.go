package sim

import (
	"errors"

	"github.com/wv/wv/cm"
)

const segmentSize = 32 << 10

func (c *id) Post(op *cm.Op) error {
	injected := c.device.begin(Post)
	c.device.fabric.mu.Lock()
	defer c.device.fabric.mu.Unlock()
	if err := c.trap(Post); err != nil {
		return err
	}
	if injected != nil {
		if !errors.Is(injected, cm.ErrLimit) {
			c.sever(injected, errKilled)
		}
		return injected
	}
	if err := c.qp.Post(op); err != nil {
		return err
	}
	c.pump()
	return nil
}

// pump moves all that either end has to send.
func (c *id) pump() {
	peer := c.peer
	pending := func() bool { return c.peer != nil && (c.qp.Pending() || peer.qp.Pending()) }
	if !pending() || c.stalled || peer.stalled {
		return
	}
	for _, end := range [...]*id{c, peer} {
		if f := end.device.strike(kind{action: stall}, nil); f != nil {
			c.stalled = true
			f.postpone(func() {
				c.stalled = false
				c.pump()
			})
			return
		}
	}
	c.deliver(true) // no transfer succeeds before EventEstablished
	peer.deliver(true)
	for pending() {
		c.carry(peer)
		peer.carry(c)
	}
}

// carry moves one segment from c to peer. As on InfiniBand, a transfer succeeds
// only once the peer has taken it.
func (c *id) carry(peer *id) {
	f := c.device.fabric
	if f.segment == nil {
		f.segment = make([]byte, segmentSize)
	}
	if n, borrowed := c.qp.Next(f.segment); n > 0 {
		peer.qp.Deliver(append(f.segment[:n], borrowed...))
		c.qp.Sent(!peer.qp.Closed())
	}
	peer.terminate(c)
	c.terminate(peer) // a region was closed while c answered a Read of it
}

// terminate tells peer of the fault that has closed c, if one has.
func (c *id) terminate(peer *id) {
	if segment := c.qp.Terminate(); segment != nil {
		peer.qp.Deliver(segment)
		c.peer, peer.peer = nil, nil
	}
}
