package shm

import "github.com/wv/wv/cm"

// Flow implements [cm.ID]. What is pending while Mu is free has found no room.
func (c *conn) Flow() cm.Flow {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	f := c.QP.Flow()
	f.PushingBack, f.PeerPushingBack = c.full && !c.QP.Closed(), c.QP.Pending()
	return f
}
