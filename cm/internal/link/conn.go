package link

import (
	"fmt"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/list"
	"github.com/wv/wv/internal/poll"
)

// conn is a [cm.ID]. Once it has a link, its lock is the link's. It outlives Destroy until it has put its
// last frame, and knows what the peer has taken in. The methods that are not those of cm.ID need Mu.
type conn struct {
	soft.Conn
	t      *transport
	source atomic.Pointer[poll.Source] // the link's, once the connection is established

	link                *link  // nil before Connect, and while it waits for one
	place               *place // where it waits, or has waited
	number              uint32 // 0 until the request is put
	stage               stage
	ownReads, peerReads connReads
	control             list.Node[conn] // in link.control
	turn                list.Node[conn] // in queue
	queue               *list.List[conn]

	greeting
	window
	lastFrame   uint64 // the position after its last frame
	lastWhole   uint64 // and after the last that ended a Send or Write
	recently    int32  // the cost of its transfers since the peer had last acknowledged them all
	finished    bool   // it has said that its end follows
	finishing   bool   // the peer has said so
	streamEnded bool   // the peer's
	lingerer    *lingerer
	direct      *directConn // nil before the first large transfer on a device
}

// stage is how far a connection on a link has come. It only moves forward.
type stage uint8

const (
	live      stage = iota
	closed          // the queue pair is, and the peer is yet to be told
	hungUp          // it has put its last frame, or the peer needs none
	forgotten       // the link has nothing more to do for it
)

func (t *transport) newConn(sink cm.Sink) *conn {
	c := &conn{t: t, window: window{credit: firstWindow, granted: firstWindow, size: firstWindow}}
	c.QP.Config = soft.Config{
		Sink: sink, Domain: &t.Domain, Early: true, Credited: true, CompletesEarly: true, Peer: soft.Marking, MaxEarly: t.MaxEarly,
	}
	c.Link = c
	return c
}

// Posted implements [soft.Link].
func (c *conn) Posted(kind cm.OpKind) {
	l := c.link
	if l == nil || c.stage == forgotten || c.Phase != soft.Open {
		return
	}
	if kind == cm.OpRecv {
		c.reviewReceiving()
		if l.control.Len() > 0 {
			l.send()
		}
		return
	}
	if all := c.putAtOnce(); !all {
		c.review()
		l.fill()
	}
	l.dispatch()
}

// Shut implements [soft.Link]. The end leaves before it returns, if the wire has room, so that the
// process may then exit. That is not done while other Connects or Sends are pending on the link, since the
// process is then not about to exit in order, and the end can share their system call.
func (c *conn) Shut() {
	l := c.link
	if l == nil {
		c.t.stopWaiting(c)
		return
	}
	l.handBack() // Its waiter will not poll again.
	defer c.awaitLoans()
	if c.stage != live {
		return
	}
	c.review()
	switch {
	case c.stage != closed && !l.retiring:
	case c.finished && !l.traits.Direct && !c.QP.Failed():
		l.touch() // The peer knows, so the end can go with the next frames.
	case l.awaiting > 0 || l.handovers.Len() > 0 && l.handovers.At(0).conn != c:
		l.send()
	default:
		l.push()
	}
}

// Destroy implements [cm.ID]. After Shut the link has only copies of the connection's bytes.
func (c *conn) Destroy() {
	c.Mu.Lock()
	c.DisconnectLocked(nil)
	c.QP.Release()
	c.seeEndOff()
	bound := c.bound
	c.Mu.Unlock()
	if bound != nil {
		bound.release()
	}
}

// seeEndOff waits for a move to a better path that holds the end of an established connection up. That
// move is wv's own doing, and must not make an exit look like a crash.
func (c *conn) seeEndOff() {
	l := c.link
	if l == nil || c.Phase != soft.Open || c.finished || c.stage != closed && c.lastFrame <= l.left {
		return
	}
	if waited := l.resumer.awaitMove(); waited {
		l.push()
	}
}

// review follows every change to a connection that has a link, and finds it its places in the link's queues.
func (c *conn) review() {
	c.reviewReceiving()
	if !c.QP.Closed() {
		c.schedule()
	}
}

// reviewReceiving is enough after a change that gives the connection no transfer to put.
func (c *conn) reviewReceiving() {
	if c.peersOfferWaits() && !c.QP.Closed() {
		c.reviewPeers()
	}
	if c.QP.Closed() {
		c.reviewEnd()
	} else if c.granted <= c.size/2 || c.full || c.owed != 0 || c.asked.pending {
		c.reviewControl()
	}
}

func (c *conn) reviewControl() {
	c.reviewCredit()
	if c.owed != 0 || c.creditDue() || c.invitationDue() {
		c.needControl()
	}
}

func (c *conn) needControl() {
	if !c.control.Linked() {
		c.link.control.PushBack(&c.control, c)
	}
}

// reviewEnd takes a closed connection through as many stages as it can.
func (c *conn) reviewEnd() {
	l := c.link
	if c.stage == live {
		c.stage = closed
		l.countOpen(-1)
		l.unsaid++
		c.stopAwaiting()
		c.recallLoans()
		l.ownReads.drop(&c.ownReads)
		l.peerReads.drop(&c.peerReads)
		c.moveTo(nil)
		c.needControl()
		c.linger()
		// If the peer's end comes only later, it must still hear what has been discarded meanwhile.
		if c.number == 0 || c.QP.PeerEnded() {
			c.hangUp()
		}
	}
	if c.stage == hungUp && !c.QP.Unsettled() {
		c.stage = forgotten
		c.stopLingering()
		l.forget(c)
	}
}

// hangUp notes that the peer is to hear no more of a closed connection.
func (c *conn) hangUp() {
	if c.stage == closed {
		c.stage = hungUp
		c.link.unsaid--
		c.link.control.Remove(&c.control)
	}
}

// end closes the connection because of the peer, which needs no answer.
func (c *conn) end(cause error) {
	c.End(cause)
	c.reviewEnd()
	c.hangUp()
	c.reviewEnd()
}

// loseLink follows the end of the link.
func (c *conn) loseLink() {
	cause, loss := c.link.cause, c.link.cause
	switch {
	case c.Phase == soft.AwaitingReply:
		cause = fmt.Errorf("%w: %w", cmerr.ErrNoAnswer, cause)
	case c.finishing:
		cause, loss = nil, cm.ErrDiscarded
	}
	c.confirm()
	c.QP.Abandon(loss)
	c.end(cause)
}

// Flow implements [cm.ID].
func (c *conn) Flow() cm.Flow {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	f := c.QP.Flow()
	f.OnLink = uint64(c.number)
	if c.link != nil {
		f.TLS = c.link.identity.TLS
	}
	if c.link != nil && !c.QP.Closed() {
		f.Path, f.PathNote = c.link.path.Name, c.link.note
		f.OverBudget = c.link.credit.withholding
		f.PushingBack = c.full || c.asked.pending || c.peersOfferWaits()
		f.PeerPushingBack = c.QP.Pending() || c.QP.NextSend() >= 0
	}
	return f
}

// Poller implements [cm.ID].
func (c *conn) Poller() cm.Poller {
	if c.t.NoSpin {
		return nil
	}
	return (*poller)(c)
}

// poller is a connection as its waiters see it. They make the progress of the whole link.
type poller conn

// Source implements [poll.Shared].
func (p *poller) Source() *poll.Source { return p.source.Load() }

func (p *poller) Poll() (progress bool) {
	s := p.Source()
	return s != nil && s.Poller.Poll()
}

func (p *poller) Rest() {
	if s := p.Source(); s != nil {
		s.Poller.Rest()
	}
}
