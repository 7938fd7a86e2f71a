package iwarp

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
)

const (
	// firstMarkTime is when an initiator speaks at the latest, and so lets the responder
	// speak. A connection that is freed sooner is spared the packet.
	firstMarkTime = 2 * time.Millisecond
	// grace is when keep-alive starts, and how long a responder holds its
	// Sends for an initiator that sends nothing first. Linux's siw is such a one, and
	// fails a connection whose Reply has data close behind it.
	grace = 100 * time.Millisecond
	// nudges is how often an initiator's first FPDU is followed up.
	nudges        = 4
	watchInterval = time.Second
)

// clock is the state of a connection's timed duties. The reader does them when its
// read deadline passes. An idle connection soon has none left.
type clock struct {
	next      time.Time // the read deadline; zero if there is none
	keepAlive bool      // TCP's keep-alive is on
	nudged    uint8

	watching   bool   // data may be unacknowledged, which suspends keep-alive
	segmentsIn uint32 // how many TCP segments had arrived at the last look
	unanswered time.Time

	// While the reader pushes back it does not read, so no deadline rouses it.
	received bool // a receive was posted meanwhile
	nextLook time.Time
	stalled  time.Time // since when nothing has been read or asked; zero if unknown
}

// tickBy makes the next tick come no later than t.
func (c *conn) tickBy(t time.Time) {
	if !c.QP.Closed() && (c.clock.next.IsZero() || t.Before(c.clock.next)) {
		c.clock.next = t
		_ = c.tcp.SetReadDeadline(t)
	}
}

func (c *conn) tick() {
	if c.QP.Closed() {
		return
	}
	now := time.Now()
	c.clock.next = time.Time{}
	_ = c.tcp.SetReadDeadline(time.Time{})

	if c.Phase == soft.AwaitingRequest {
		if deadline := c.since.Add(c.t.RequestTimeout); now.Before(deadline) {
			c.tickBy(deadline)
		} else {
			c.listener.drop(c, fmt.Errorf("the client sent no MPA Request within %v: %w", c.t.RequestTimeout, context.DeadlineExceeded))
			c.end(nil)
		}
		return
	}
	if young := c.since.Add(grace); now.Before(young) {
		c.tickBy(young)
	} else if !c.clock.keepAlive {
		c.startKeepAlive()
	}
	if c.holding {
		c.awaitFirstFPDU(now)
	}
	// As a responder, siw can leave an FPDU unread that came just after its Reply,
	// until more data comes.
	if !c.frame.Reply && c.Phase == soft.Open && !c.heard && c.clock.nudged <= nudges && !c.QP.Streams() {
		c.QP.Nudge()
		c.tickBy(now.Add(grace << c.clock.nudged))
		c.clock.nudged++
	}
	if c.torn != nil {
		c.endIfTorn(now)
	} else if c.clock.watching {
		c.watch(now)
	}
}

// awaitFirstFPDU bounds the time for which a responder may not speak.
func (c *conn) awaitFirstFPDU(now time.Time) {
	deadline := c.since.Add(grace)
	if c.frame.PeerToPeer {
		deadline = c.since.Add(c.t.RequestTimeout)
	}
	switch {
	case now.Before(deadline):
		c.tickBy(deadline)
	case c.frame.PeerToPeer:
		c.abort(fmt.Errorf("%w: the peer asked for peer-to-peer mode, and sent no first message within %v", cm.ErrProtocol, c.t.RequestTimeout))
	default:
		c.holding = false
	}
}

// startKeepAlive has the kernel give up on an idle connection after at most two
// thirds of PeerTimeout. The rest is for a reader that is pushing back to notice, and
// for its early messages. Errors are left to the next read.
func (c *conn) startKeepAlive() {
	c.clock.keepAlive, c.clock.watching = true, true
	limit := min(c.t.PeerTimeout/3*2, 5*time.Hour)
	step := max(limit/5, time.Second).Truncate(time.Second)
	_ = c.tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: step, Interval: step, Count: int(limit/step) - 1})
	capBackoff(c.tcp, min(step, 2*time.Minute))
}

// watch ends a connection whose data or window probes go unanswered. TCP_USER_TIMEOUT
// would also end one whose peer is alive and pushing back.
func (c *conn) watch(now time.Time) {
	s := inspect(c.tcp)
	if !s.retrying || s.segmentsIn != c.clock.segmentsIn || c.clock.unanswered.IsZero() {
		c.clock.unanswered = time.Time{}
		if s.retrying {
			c.clock.unanswered = now
		}
	}
	// The silence counts too, or a Send to a peer that has long gone would start the wait afresh.
	if limit := c.t.PeerTimeout / 5 * 3; s.retrying && (now.Sub(c.clock.unanswered) >= limit-watchInterval || s.silence >= limit) {
		c.abort(fmt.Errorf("%w: it has stopped acknowledging data", cm.ErrUnreachable))
	}
	c.clock.segmentsIn = s.segmentsIn
	if c.clock.watching = c.writing || c.writer || s.unacknowledged > 0; c.clock.watching {
		c.tickBy(now.Add(watchInterval))
	}
}

// look does the timed duties of a reader that is pushing back. The end of the stream is
// out of its sight, so it asks for the socket's state.
func (c *conn) look(now time.Time) {
	c.clock.nextLook = now.Add(watchInterval)
	switch c.tick(); {
	case c.QP.Closed():
	case peerHasClosed(c.tcp, c.writing):
		c.QP.Unbind()
	case c.QP.Streams():
	case c.clock.stalled.IsZero() && !c.clock.received:
		c.clock.stalled = now
	case c.clock.received || now.Sub(c.clock.stalled) >= c.t.PeerTimeout/2-watchInterval:
		// This tells a peer that lingers how far its messages have been received. It also
		// unmasks a dead process, whose FIN waits behind its data while its kernel goes on
		// answering keep-alives. Only data makes that kernel send a reset.
		c.clock.stalled, c.clock.received = now, false
		c.QP.Nudge()
	}
}

// endIfTorn ends a connection whose write failed while its reads carry on. The reader
// gets one interval to take in what had arrived.
func (c *conn) endIfTorn(now time.Time) {
	if !c.clock.watching {
		c.abort(explain(c.torn))
	}
	c.clock.watching = false
	c.tickBy(now.Add(watchInterval))
}

// tcpState is what the kernel tells of a connection. Only Linux's is asked.
type tcpState struct {
	unacknowledged int    // bytes, with one for a FIN
	retrying       bool   // a retransmission or probe awaits its answer
	segmentsIn     uint32 // how many TCP segments have arrived
	// silence is the time since the peer last sent data or acknowledged anything. It is 0
	// while the peer's window is shut, since window probes may be minutes apart.
	silence time.Duration
}
