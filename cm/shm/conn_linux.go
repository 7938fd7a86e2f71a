package shm

import (
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/linger"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/shm/internal/mapper"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/internal/guard"
	"github.com/wv/wv/internal/list"
)

// phase is a connection's place in the handshake.
//
//	client: fresh -> awaitingReply -> established
//	server: awaitingRequest -> requested -> established
//
// In any phase, a closed queue pair means that the connection has ended.
type phase uint8

const (
	fresh phase = iota
	awaitingReply
	awaitingRequest
	requested
	established
)

// conn is a [cm.ID]. It has no goroutine: callers send, and the link's goroutine
// receives and carries on what did not fit. It outlives Destroy until the peer is
// done with its slab.
type conn struct {
	t      *transport
	waiter list.Node[conn] // guarded by link.mu

	mu            sync.Mutex
	qp            soft.QP
	phase         phase
	hungUp        bool
	local, remote address

	// The client's.
	target  string
	bound   *binding
	request []byte // private data
	retried bool

	link    *link              // set while c waits for a slab or has one
	slab    *mapper.Slab[conn] // in and out are valid while it is set
	in      reader
	out     writer
	stalled bool // the queue pair has declined the next record
	loans   fifo.Queue[loan]
	filled  int // bytes used of the newest loan

	lingering *linger.Entry
}

func (t *transport) newConn(sink cm.Sink) *conn {
	c := &conn{t: t}
	c.qp.Config = soft.Config{Sink: sink, Domain: &t.Domain, Early: true, CompletesEarly: true, Peer: soft.Marking, Copy: copyOut}
	return c
}

func (c *conn) Post(op *cm.Op) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.qp.Post(op); err != nil {
		return err
	}
	if op.Kind != cm.OpRecv {
		c.transmit()
	} else if c.stalled {
		c.receive()
		c.transmit()
	}
	c.hangUpIfClosed()
	return nil
}

func (c *conn) Disconnect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.expect(requested) == nil {
		c.put(kindReject, nil, nil)
	}
	c.qp.Disconnect()
	c.hangUpIfClosed()
}

// Destroy leaves the slab to the link, which no longer reaches any buffer.
func (c *conn) Destroy() { c.Disconnect() }

// onNews acts on what the peer has said of the slab.
func (c *conn) onNews(n news) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n&(newsClose|newsDone) == 0 {
		c.receive()
		c.transmit()
	} else {
		c.drain()
		c.settle(nil)
		if c.phase == established {
			c.end(nil)
		} else {
			c.end(cmerr.ErrGaveUp)
		}
	}
	if c.link.side == client || n&newsClose == 0 { // or else leaveSlab says it all at once
		c.hangUpIfClosed()
	}
}

// end closes the queue pair because of the peer.
func (c *conn) end(cause error) {
	if c.phase == awaitingRequest {
		c.qp.Disconnect() // nobody knows of the connection
	} else {
		c.qp.End(cause)
	}
}

// fail ends the whole link: a peer that has spoilt one slab is trusted with none.
func (c *conn) fail(err error) {
	c.link.shut(err)
	c.end(err)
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

// hangUpIfClosed tells the peer, once, that the queue pair has closed.
func (c *conn) hangUpIfClosed() {
	if c.qp.Closed() {
		c.hangUp(0)
	}
}

// hangUp adds more to the news of the end.
func (c *conn) hangUp(more news) {
	if !c.hungUp {
		c.hungUp = true
		more |= newsClose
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

// putLastSegments leaves out an end mark that would say nothing: the news tells of the end.
func (c *conn) putLastSegments() {
	if c.qp.Failed() || c.qp.Received() {
		for _, segment := range c.qp.LastSegments() {
			c.touch(func() { c.out.putSegment(segment, nil) })
		}
	}
}

// leaveSlab is the slab's clean-up action. Either both sides are done with the slab,
// or the link is shut.
func (c *conn) leaveSlab() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.link
	if !l.isCorrupt() {
		c.drain()
	}
	c.settle(l.why())
	if c.qp.Closed() && l.side == server {
		c.hangUp(newsDone)
	}
	unseen := c.phase == awaitingReply && !c.qp.Closed() && c.requestUnread()
	for c.loans.Len() > 0 {
		l.pool.giveBack(c.loans.Pop().offset)
	}
	c.link, c.slab, c.in, c.out = nil, nil, reader{}, writer{}
	if unseen {
		c.lose(l.why())
	} else if !c.qp.Closed() {
		c.end(l.why())
	}
	c.hangUpIfClosed()
	return nil
}

func (c *conn) requestUnread() (unread bool) {
	c.touch(func() {
		err := c.out.refresh()
		unread = err == nil && c.out.consumed == 0
	})
	return unread
}
