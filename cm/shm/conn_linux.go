package shm

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/linger"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/shm/internal/mapper"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/internal/guard"
	"github.com/wv/wv/internal/list"
)

// conn is a [cm.ID]. It has no goroutine: callers send, and a waiter that polls or else the
// link's goroutine receives, and carries on what did not fit. It outlives Destroy until the peer is
// done with its slab.
type conn struct {
	soft.Conn
	t      *transport
	waiter list.Node[conn] // guarded by link.mu

	// Mu guards the rest.
	hungUp        bool
	local, remote address

	// The client's.
	bound   *binding
	request []byte // private data
	retried bool

	link         *link              // set while c waits for a slab or has one
	slab         *mapper.Slab[conn] // in and out are valid while it is set
	in           reader
	out          writer
	stalled      bool // the next segment waits in its record
	full, polled bool // as the peer has been told
	loans        fifo.Queue[loan]
	filled       int // bytes used of the newest loan

	lingering *linger.Entry
}

func (t *transport) newConn(sink cm.Sink) *conn {
	c := &conn{t: t}
	c.QP.Config = soft.Config{Sink: sink, Domain: &t.Domain, Early: true, CompletesEarly: true, Peer: soft.Marking, Copy: copyOut}
	c.QP.MaxEarly, c.QP.Credited = maxEarly, true
	c.Link = c
	return c
}

// Posted implements [soft.Link].
func (c *conn) Posted(kind cm.OpKind) {
	switch {
	case c.Phase != soft.Open || c.slab == nil:
	case kind != cm.OpRecv:
		c.transmit()
	case c.stalled && !c.polled || c.full:
		c.progress(false)
	}
	c.Shut()
}

// Destroy releases all but the slab, which the link frees once the peer is done with it.
func (c *conn) Destroy() {
	c.Disconnect(nil)
	c.Mu.Lock()
	defer c.Mu.Unlock()
	c.QP.Release()
}

// progress receives and sends, and reports whether there was anything to do. See receive for patient.
func (c *conn) progress(patient bool) bool {
	received := c.receive(patient)
	sent := c.transmit()
	return received || sent
}

// onSignals acts on what the peer has signalled for the slab.
func (c *conn) onSignals(n signals) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if n&(signalClose|signalDone) == 0 {
		c.progress(false)
	} else {
		c.drain()
		c.settle(nil)
		if c.Phase == soft.Open {
			c.End(nil)
		} else {
			c.End(cmerr.ErrGaveUp)
		}
	}
	if c.link.side == client || n&signalClose == 0 { // or else leaveSlab says it all at once
		c.Shut()
	}
}

// fail ends the whole link: a peer that has spoilt one slab is trusted with none.
func (c *conn) fail(err error) {
	c.link.shut(err)
	c.End(err)
}

// touch runs f, which reads or writes the segment. A page that the system cannot allocate
// ends the link.
func (c *conn) touch(f func()) {
	if err := guard.Do(f); err != nil {
		c.fail(errNoPage)
	}
}

// put publishes a record of the handshake.
func (c *conn) put(k kind, prefix, data []byte) { c.touch(func() { c.out.put(k, prefix, data) }) }

// Shut tells the peer, once, that the queue pair has closed.
func (c *conn) Shut() {
	if c.QP.Closed() {
		c.hangUp(0)
	}
}

// hangUp signals the end, once, along with more.
func (c *conn) hangUp(more signals) {
	if !c.hungUp {
		c.hungUp = true
		more |= signalClose
		if c.bound != nil {
			c.bound.close()
		}
		if c.slab != nil {
			c.link.live.Add(-1)
			c.putLastSegments()
			c.startLingering()
		} else if c.link != nil {
			c.link.stopWaiting(c)
			c.link = nil
		}
	}
	if c.slab != nil && more != 0 {
		c.link.tell(c, more)
	}
}

// putLastSegments leaves out an end mark that would say nothing: signalClose tells of the end.
func (c *conn) putLastSegments() {
	if c.QP.Failed() || c.QP.Received() {
		for segment := range c.QP.LastSegments {
			c.touch(func() { c.out.putSegment(&segment) })
		}
	}
}

// leaveSlab is the slab's clean-up action. Either both sides are done with the slab,
// or the link is shut.
func (c *conn) leaveSlab() error {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	l := c.link
	if !l.isCorrupt() {
		c.drain()
	}
	c.settle(l.why())
	if c.QP.Closed() && l.side == server {
		c.hangUp(signalDone)
	}
	unseen := c.Phase == soft.AwaitingReply && !c.QP.Closed() && c.requestUnread()
	for c.loans.Len() > 0 {
		l.pool.giveBack(c.loans.Pop().offset)
	}
	c.link, c.slab, c.in, c.out = nil, nil, reader{}, writer{}
	if unseen {
		c.loseLink(l.why())
	} else if !c.QP.Closed() {
		c.End(l.why())
	}
	c.Shut()
	return nil
}

func (c *conn) requestUnread() (unread bool) {
	c.touch(func() {
		err := c.out.refresh()
		unread = err == nil && c.out.consumed == 0
	})
	return unread
}
