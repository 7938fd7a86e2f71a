package mux

import (
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
)

// Flow implements [cm.ID].
func (c *conn) Flow() cm.Flow {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	f := c.QP.Flow()
	f.OnLink = c.number
	f.PushingBack = c.full && !c.QP.Closed()
	f.PeerPushingBack = c.QP.Pending() && c.credit <= 0
	return f
}

// Links implements [cm.Transport].
func (t *transport) Links() cm.Links {
	t.mu.Lock()
	defer t.mu.Unlock()
	return cm.Links{Open: t.links.Len(), Established: t.established.Load(), Broken: t.broken.Load()}
}

// Dropped implements [cm.ListenSink], for the transport underneath and for links that are declined.
func (ln *listener) Dropped(remote net.Addr, cause error) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	soft.Drop(ln.sink, remote, cause)
}
