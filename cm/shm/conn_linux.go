package shm

import (
	"errors"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/internal/list"
	"github.com/wv/wv/internal/mapper"
	"github.com/wv/wv/internal/swqp"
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
	qp            swqp.QP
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
}

func (t *transport) newConn(sink cm.Sink) *conn {
	c := &conn{t: t}
	c.qp.Config = swqp.Config{Lock: &c.mu, Sink: sink, Domain: &t.Domain, Early: true, Copy: copyOut}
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
		c.out.put(kindReject, nil, nil)
	}
	c.qp.Disconnect()
	c.hangUpIfClosed()
}

// Destroy leaves the slab to the link, which no longer reaches the sink or any buffer.
func (c *conn) Destroy() { c.Disconnect() }

// onNews acts on what the peer has said of the slab.
func (c *conn) onNews(n news) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n&(newsClose|newsDone) == 0 {
		c.receive()
		c.transmit()
	} else if c.drain(); c.phase == established {
		c.end(nil)
	} else {
		c.end(cmerr.ErrGaveUp)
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
			if segment := c.qp.Terminate(); segment != nil {
				c.out.putSegment(segment, nil)
			}
		} else if c.link != nil {
			c.link.stopWaiting(c)
			c.link = nil
		}
	}
	if c.slab != nil && more != 0 {
		c.link.tell(c, more)
	}
}

// leaveSlab is the slab's clean-up action. Either both sides are done with the slab,
// or the link is shut.
func (c *conn) leaveSlab() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.link
	if !c.qp.Closed() && !errors.Is(l.cause, cm.ErrProtocol) {
		c.drain()
	}
	if c.qp.Closed() && l.side == server {
		c.hangUp(newsDone)
	}
	unseen := c.phase == awaitingReply && !c.qp.Closed() && c.out.refresh() == nil && c.out.consumed == 0
	for c.loans.Len() > 0 {
		l.pool.giveBack(c.loans.Pop().offset)
	}
	c.link, c.slab, c.in, c.out = nil, nil, reader{}, writer{}
	if unseen {
		c.lose(l.cause)
	} else if !c.qp.Closed() {
		c.end(l.cause)
	}
	c.hangUpIfClosed()
	return nil
}
