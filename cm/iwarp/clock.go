package iwarp

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/sock"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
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
	watchInterval = sock.WatchInterval
)

// clock is the state of a connection's timed duties. The reader does them when its
// read deadline passes. An idle connection soon has none left.
type clock struct {
	next      time.Time // the read deadline; zero if there is none
	keepAlive bool      // TCP's keep-alive is on
	nudged    uint8
	confirmAt time.Time // see confirm.go; zero if no mark is planned

	watching bool // data may be unacknowledged, which suspends keep-alive
	watchdog sock.Watchdog

	// While the reader pushes back it does not read, so no deadline rouses it.
	received   bool // a receive was posted meanwhile
	nextLook   time.Time
	peekedAt   uint32    // how many TCP segments with data had arrived when findLastSegment last looked
	quietSince time.Time // since when nothing has been read or asked; zero if unknown
}

// tickBy makes the next tick come no later than t.
func (c *conn) tickBy(t time.Time) {
	if !c.QP.Closed() && (c.clock.next.IsZero() || t.Before(c.clock.next)) {
		c.clock.next = t
		_ = c.tcp.SetReadDeadline(t)
	}
}

// tick does the duties that are due, and sets the deadline for the next.
func (c *conn) tick() {
	if c.QP.Closed() {
		return
	}
	now := time.Now()
	c.clock.next = time.Time{}
	_ = c.tcp.SetReadDeadline(time.Time{})

	if c.Phase == soft.AwaitingRequest {
		c.awaitRequest(now)
		return
	}
	if !c.reading {
		c.in.trim()
	}
	if graceEnd := c.since.Add(grace); now.Before(graceEnd) {
		c.tickBy(graceEnd)
	} else if !c.clock.keepAlive {
		c.startKeepAlive()
		if c.finConfirms() {
			c.stopAborting() // so that an exit leaves a FIN
		}
	}
	if !c.clock.confirmAt.IsZero() {
		c.confirmIfQuiet(now)
	}
	if c.holding {
		c.awaitFirstFPDU(now)
	}
	// As a responder, siw can leave an FPDU unread that came just after its Reply,
	// until more data comes.
	if !c.frame.Reply && c.Phase == soft.Open && !c.heard && c.clock.nudged <= nudges && !c.signed && !c.QP.Streams() {
		c.QP.QueueStatus()
		c.tickBy(now.Add(grace << c.clock.nudged))
		c.clock.nudged++
	}
	if c.writeErr != nil {
		c.endAfterWriteError(now)
	} else if c.clock.watching {
		c.watch(now)
	}
}

// awaitRequest bounds the time for which a client may be silent. Input that is waiting is read
// first, since it may be this process that has been paused.
func (c *conn) awaitRequest(now time.Time) {
	switch deadline := c.since.Add(c.t.RequestTimeout); {
	case now.Before(deadline):
		c.tickBy(deadline)
	case unreadBytes(c.tcp) > 0:
		c.tickBy(now.Add(grace))
	default:
		c.listener.drop(c, fmt.Errorf("the client sent no MPA Request within %v: %w", c.t.RequestTimeout, context.DeadlineExceeded))
		c.end(nil)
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
	case c.frame.PeerToPeer && unreadBytes(c.tcp) > 0:
		c.tickBy(now.Add(grace))
	case c.frame.PeerToPeer:
		c.abort(fmt.Errorf("%w: the peer asked for peer-to-peer mode, and sent no first message within %v", cm.ErrProtocol, c.t.RequestTimeout))
	default:
		c.holding = false
	}
}

// tickWhileStalled does the timed duties of a reader that is pushing back. The end of the stream is
// out of its sight, so it asks for the socket's state.
func (c *conn) tickWhileStalled(now time.Time) {
	c.clock.nextLook = now.Add(watchInterval)
	c.tick()
	ended := !c.QP.Closed() && (peerHasClosed(c.tcp, c.writing) || c.findLastSegment())
	switch {
	case c.QP.Closed():
	case ended:
		c.QP.LiftEarlyLimit()
	case c.QP.Streams():
	case c.clock.quietSince.IsZero() && !c.clock.received:
		c.clock.quietSince = now
	case c.clock.received || now.Sub(c.clock.quietSince) >= c.t.PeerTimeout/2-watchInterval:
		// This tells a peer that lingers how far its messages have been received. It also
		// unmasks a dead process, whose FIN waits behind its data while its kernel goes on
		// answering keep-alives. Only data makes that kernel send a reset.
		c.clock.quietSince, c.clock.received = now, false
		c.QP.QueueStatus()
	}
}

// findLastSegment reports whether the peer's end mark or Terminate waits behind the messages that
// this side has no room for. A wv peer sends no FIN that would show it: see close.go. Looking costs a
// copy of the socket's buffer, so it is done only once each time that the peer falls silent, and not while the
// budget would keep those messages out anyway.
func (c *conn) findLastSegment() bool {
	s := sock.Inspect(c.tcp)
	if !c.signed || s.DataSegmentsIn == c.clock.peekedAt || s.SinceData < grace || c.overBudget() {
		return false
	}
	c.clock.peekedAt = s.DataSegmentsIn
	var last []byte
	for rest := appendUnread(slices.Clone(c.in.data), c.tcp); len(rest) > 0; {
		segment, n, _ := mpa.ParseFPDU(rest, false)
		if n == 0 {
			return false
		}
		last, rest = segment, rest[n:]
	}
	var segment soft.Segment
	fault := c.in.stream.Decode(&segment, last)
	return fault == soft.OK && segment.Kind.IsLast()
}

// endAfterWriteError ends a connection whose write failed while its reads carry on. The reader
// gets one interval to take in what had arrived.
func (c *conn) endAfterWriteError(now time.Time) {
	if !c.clock.watching {
		c.abort(sock.Explain(c.writeErr))
	}
	c.clock.watching = false
	c.tickBy(now.Add(watchInterval))
}
