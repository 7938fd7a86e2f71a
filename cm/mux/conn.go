package mux

import (
	"errors"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/list"
)

// conn is a [cm.ID]. It has no goroutine: its link's sends and receives for it. It outlives
// Destroy until it has sent its last segments, and knows what the peer has received.
type conn struct {
	soft.Conn
	t    *transport
	turn list.Node[conn] // in link.ready; guarded by link.mu

	// Mu guards the rest.
	link     *link  // nil before Connect, and once the link has nothing more to do for it
	number   uint64 // 0 until the request is sent
	queued   bool   // the link will give it a turn
	inFlight bool   // a transfer waits for its message to leave, and nothing may follow until then
	hungUp   bool   // it has sent its last frame, or the peer needs none

	owed        kind   // the frame of the handshake that is yet to be sent, or 0
	private     []byte // its private data
	startedLink bool   // its first link was started for it
	retried     bool
	port        uint16 // the client's, if it is bound
	bound       *binding

	window
	lingerer    *lingerer
	lastMessage uint64 // the index of the link's message that has its last segments
}

func (t *transport) newConn(sink cm.Sink) *conn {
	c := &conn{t: t, window: window{credit: narrow, granted: narrow, size: narrow}}
	c.QP.Config = soft.Config{Sink: sink, Domain: &t.Domain, Early: true, CompletesEarly: true, Peer: soft.Marking, MaxEarly: narrow}
	c.Link = c
	return c
}

// Poller implements [cm.ID]. Only the link's goroutine polls.
func (c *conn) Poller() cm.Poller { return nil }

// Posted implements [soft.Link].
func (c *conn) Posted(cm.OpKind) { c.react() }

// Shut implements [soft.Link].
func (c *conn) Shut() { c.react() }

// Destroy waits for nothing, since the link has only copies of the connection's bytes.
func (c *conn) Destroy() {
	c.Disconnect(nil)
	c.Mu.Lock()
	c.QP.Release()
	c.giveShareBack()
	bound := c.bound
	c.Mu.Unlock()
	if bound != nil {
		bound.id.Destroy()
	}
}

// react follows every change to the connection, on any goroutine.
func (c *conn) react() {
	l := c.link
	if l == nil {
		return
	}
	c.finishClosing()
	switch {
	case c.QP.Closed() && c.number == 0: // the peer knows nothing of it
		c.leave()
		l.rouse()
	case !c.queued && c.needsTurn():
		l.mu.Lock()
		defer l.mu.Unlock()
		l.enqueue(c)
	}
}

// finishClosing does nothing while the queue pair is open. Once it is closed, the transfers that
// are in flight fail, though they may yet take effect.
func (c *conn) finishClosing() {
	if !c.QP.Closed() {
		return
	}
	if c.inFlight {
		c.inFlight = false
		c.QP.Sent(false)
	}
	c.lingerWhileUnsettled()
}

func (c *conn) needsTurn() bool {
	if c.QP.Closed() {
		return !c.hungUp || c.finished()
	}
	return c.owed != 0 || c.creditDue() || c.maySend()
}

// finished reports whether the link has nothing more to do for c.
func (c *conn) finished() bool { return c.hungUp && !c.QP.Unsettled() }

// reactOnLink is react on the link's goroutine, which alone can forget a connection. It needs c.Mu.
func (l *link) reactOnLink(c *conn) {
	c.finishClosing()
	if c.QP.PeerDone() {
		c.hangUp()
	}
	if c.finished() {
		l.forget(c)
	} else {
		c.react()
	}
}

// remember counts c among the link's connections, under the newest number. It needs c.Mu.
func (l *link) remember(c *conn) {
	c.link, c.number = l, l.last
	l.conns[c.number] = c
	l.open++
}

// forget undoes remember. It needs c.Mu.
func (l *link) forget(c *conn) {
	if c.number != 0 {
		c.hangUp()
		delete(l.conns, c.number)
	}
	c.leave()
}

// hangUp stops counting c as open. Only the link's goroutine calls it.
func (c *conn) hangUp() {
	if !c.hungUp {
		c.hungUp = true
		c.link.open--
	}
}

// leave parts c from its link, and gives up its turn there.
func (c *conn) leave() {
	if c.queued {
		c.link.mu.Lock()
		c.link.ready.Remove(&c.turn)
		c.link.mu.Unlock()
	}
	c.link, c.queued = nil, false
}

// loseLink ends the connection because l has ended, unless its request can go on another.
func (c *conn) loseLink(l *link, cause error) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if c.link != l {
		return
	}
	if c.number == 0 {
		if errors.Is(cause, cm.ErrDisconnected) {
			cause = fmt.Errorf("%w: the link ended before the request was sent", cm.ErrRefused)
		}
		c.retry(cause)
		return
	}
	if c.Phase == soft.AwaitingReply {
		cause = fmt.Errorf("%w: %w", cmerr.ErrNoAnswer, cause)
	}
	c.QP.Abandon(cause)
	c.End(cause)
	c.finishClosing()
	l.forget(c)
}
