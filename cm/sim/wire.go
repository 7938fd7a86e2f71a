package sim

import "github.com/wv/wv/cm"

const segmentSize = 32 << 10

func (c *id) Post(op *cm.Op) error {
	c.device.fabric.mu.Lock()
	defer c.device.fabric.mu.Unlock()
	if err := c.trap("Post"); err != nil {
		return err
	}
	if err := c.qp.Post(op); err != nil {
		return err
	}
	for peer := c.peer; c.peer != nil && (c.qp.Pending() || peer.qp.Pending()); {
		c.carry(peer)
		peer.carry(c)
	}
	return nil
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
