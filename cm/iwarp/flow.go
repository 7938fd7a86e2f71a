package iwarp

import "github.com/wv/wv/cm"

// Flow implements [cm.ID]. The writer keeps a batch for as long as the socket is full.
func (c *conn) Flow() cm.Flow {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	f := c.QP.Flow()
	if !c.QP.Closed() {
		f.PushingBack, f.PeerPushingBack = c.stalled, c.writer && c.out.batch != nil
	}
	return f
}
