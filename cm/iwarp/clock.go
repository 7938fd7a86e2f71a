package iwarp

import (
	"fmt"
	"net"
	"time"

	"github.com/wv/wv/cm"
)

const (
	// grace is when a connection's first tick comes, and how long a responder holds its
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
}

// tickBy makes the next tick come no later than t.
func (c *conn) tickBy(t time.Time) {
	if !c.qp.Closed() && (c.clock.next.IsZero() || t.Before(c.clock.next)) {
		c.clock.next = t
		_ = c.tcp.SetReadDeadline(t)
	}
}

func (c *conn) tick() {
	if c.qp.Closed() {
		return
	}
	now := time.Now()
	c.clock.next = time.Time{}
	_ = c.tcp.SetReadDeadline(time.Time{})

	if c.phase == awaitingRequest {
		if deadline := c.since.Add(c.t.RequestTimeout); now.Before(deadline) {
			c.tickBy(deadline)
		} else {
			c.end(nil)
		}
		return
	}
	if !c.clock.keepAlive {
		c.startKeepAlive()
	}
	if c.holding && !c.frame.PeerToPeer && now.Sub(c.since) >= grace {
		c.holding = false
	}
	// As a responder, siw can leave an FPDU unread that came just after its Reply,
	// until more data comes.
	if !c.frame.Reply && c.phase == open && !c.heard && c.clock.nudged < nudges {
		if c.out != nil {
			c.qp.Nudge()
		}
		c.clock.nudged++
		c.tickBy(now.Add(grace << c.clock.nudged))
	}
	if c.torn != nil {
		c.endIfTorn(now)
	} else if c.clock.watching {
		c.watch(now)
	}
}

// startKeepAlive has the kernel give up on an idle connection after at most four
// fifths of PeerTimeout. Errors are left to the next read.
func (c *conn) startKeepAlive() {
	c.clock.keepAlive, c.clock.watching = true, true
	fifth := min(c.t.PeerTimeout/5, time.Hour).Truncate(time.Second)
	_ = c.tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: fifth, Interval: fifth, Count: 3})
	capBackoff(c.tcp, fifth)
}

// watch ends a connection whose data or window probes go unanswered. TCP_USER_TIMEOUT
// would also end one whose peer is alive and pushing back.
func (c *conn) watch(now time.Time) {
	s := inspect(c.tcp)
	switch {
	case !s.retrying || s.segmentsIn != c.clock.segmentsIn || c.clock.unanswered.IsZero():
		c.clock.unanswered = time.Time{}
		if s.retrying {
			c.clock.unanswered = now
		}
	case now.Sub(c.clock.unanswered) >= c.t.PeerTimeout*3/5-watchInterval:
		c.ending.reset = true
		c.end(fmt.Errorf("%w: it has stopped acknowledging data", cm.ErrUnreachable))
	}
	c.clock.segmentsIn = s.segmentsIn
	if c.clock.watching = c.writing || s.unacknowledged > 0; c.clock.watching {
		c.tickBy(now.Add(watchInterval))
	}
}

// endIfTorn ends a connection whose write failed while its reads carry on. The reader
// gets one interval to take in what had arrived.
func (c *conn) endIfTorn(now time.Time) {
	if !c.clock.watching {
		c.end(explain(c.torn))
	}
	c.clock.watching = false
	c.tickBy(now.Add(watchInterval))
}

// tcpState is what the kernel tells of a connection. Only Linux's is asked.
type tcpState struct {
	unacknowledged int    // bytes, with one for a FIN
	retrying       bool   // a retransmission or probe awaits its answer
	segmentsIn     uint32 // how many TCP segments have arrived
}
