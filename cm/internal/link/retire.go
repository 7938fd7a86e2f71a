package link

import (
	"errors"
	"math"
	"time"

	"github.com/wv/wv/cm/internal/linger"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/cmerr"
)

// A link that has not failed ends in three steps. It retires, and so gets no more connections. Its
// last connection is forgotten. Then it closes, once its last frames are safe.

// farewellTime is how long a link that owes no connection's frames waits for a peer that does not answer.
const farewellTime = time.Second

// retirement is the state of those steps.
type retirement struct {
	retiring bool
	closed   bool // the transport is closing, which bounds the time

	// The listener takes no request after lastSeen, and the client makes those again on another link.
	retired       bool
	retirementDue bool // the client is yet to be told
	lastSeen      uint32
	// A client that can change its wire says when it needs nothing more, or the server would wait for another. Both sides note that here.
	departing bool

	idleUntil time.Duration // when a link without connections retires, or 0
	farewell  *linger.Entry
}

var errUnused = errors.New("it was unused")

func (l *link) unused() bool { return len(l.conns) == 0 && l.open == 0 }

func (l *link) becameUsed() {
	if l.idleUntil != 0 {
		l.idleUntil = 0
		l.makesWayFrom.Store(0)
	}
}

// becameUnused starts the idle time, of which the link has at least so much.
func (l *link) becameUnused(least time.Duration) {
	now := l.t.now()
	l.idleUntil = now + max(min(l.t.IdleTimeout, math.MaxInt64/2), least)
	l.makesWayFrom.Store(int64(now + max(l.t.MinUnused, least)))
	l.touch()
}

// idleTimeLeft returns 0 unless that time is running.
func (l *link) idleTimeLeft(now time.Duration) time.Duration {
	if l.idleUntil == 0 || l.retiring {
		return 0
	}
	return max(l.idleUntil-now, 1)
}

func (l *link) reviewIdleness(now time.Duration) {
	if l.idleUntil != 0 && now >= l.idleUntil {
		l.stopJoining()
	}
	if l.farewell != nil && l.unused() && l.owed <= l.safe && l.quietSince != 0 && now-l.quietSince >= farewellTime {
		l.fail(errUnused)
	}
}

// retire has the link take no more connections, and end with its last. It takes the lock.
func (l *link) retire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retireLocked()
}

// close is retire with a bound on the time. Every connection has ended.
func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.retireLocked()
}

func (l *link) retireLocked() {
	l.stopJoining()
	if l.wire != nil && l.alive() {
		l.rest()
		l.reviewRetirement()
		l.send()
		l.kick()
	}
}

func (l *link) stopJoining() {
	l.retiring = true
	l.leaving.Store(true)
	l.tellRoute()
	if l.listener != nil {
		l.stopRequests(l.last)
	}
}

func (l *link) tellRoute() {
	if l.route != nil {
		l.route.update(l, l.retiring, l.mute)
	}
}

// stopRequests has the server drop every request after the one with that number, and say so.
func (l *link) stopRequests(number uint32) {
	if !l.retired {
		l.retired, l.retirementDue, l.lastSeen = true, true, number
		l.stopJoining()
	}
}

// onRetire moves the requests that the server drops. From a client, it announces the end of the link.
func (l *link) onRetire(number uint32) error {
	if l.listener != nil && l.resumer != nil {
		l.departing = true
		l.stopJoining()
		return nil
	}
	if l.listener != nil || l.retired {
		return BadInput("retirement")
	}
	l.retired = true
	l.stopJoining()
	moving := l.unsent()
	for _, c := range l.conns {
		if c.number > number && c.Phase == soft.AwaitingReply {
			moving = append(moving, c)
		}
	}
	for _, c := range moving {
		c.retry(cmerr.ErrFull)
	}
	return nil
}

// reviewRetirement ends a retiring link that has nothing left to do.
func (l *link) reviewRetirement() {
	if !l.alive() || !l.unused() && !l.closed {
		return
	}
	if l.farewell == nil {
		l.touch()
		l.expectProgress()
		l.farewell = &linger.Entry{Wake: l.wakeFarewell}
		l.t.closing.Add(l.farewell)
		l.askDue, l.due = l.askDue || !l.isHeard(), true
	}
	if l.resumer != nil && l.unused() && !l.retired && !l.departing {
		l.departing, l.retirementDue, l.due = true, true, true
	}
	if l.owesAck && !l.ackDue {
		l.ackDue, l.due = true, true // The peer's connections may be lingering for it.
	}
	if l.retired && l.resumer.isMoving() {
		return // The peer drops what is on the old wire, and no later one could bring it the last frames.
	}
	said := !l.owesAck && !l.retirementDue && l.left == l.sent && l.isHeard()
	if l.unused() && (said || l.retired && l.resumer.isDown() && !l.needsWire()) {
		l.fail(errUnused)
	}
}

// needsWire reports whether a retired link has something left to say. A client may have lost requests with the wire, and
// can make them again only if it hears that the server has not seen them.
func (l *link) needsWire() bool {
	return l.owed > l.acked || l.listener != nil && !l.departing && !l.closed
}

// isHeard reports whether the frames that matter would reach the peer without this side. A peer that changes its
// wire drops what is still on the old one, so its acknowledgement is awaited unless it has stopped answering.
func (l *link) isHeard() bool {
	if l.resumer != nil && !l.mute {
		return l.acked >= l.spoken
	}
	return l.safe >= l.spoken
}

// wakeFarewell takes the lock.
func (l *link) wakeFarewell() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if reason := l.t.closing.Err(l.farewell); reason != nil {
		l.fail(reason)
	}
}
