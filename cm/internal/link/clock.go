package link

import (
	"cmp"
	"time"
)

const (
	// A link ticks every shortTick while it has traffic, and so an acknowledgement waits no longer than that.
	// Then it ticks as seldom as its duties allow, and an idle one not at all.
	shortTick, longTick = 10 * time.Millisecond, 100 * time.Millisecond
	// heartbeat is how long a link that can change its wire goes without hearing from the peer before it asks.
	heartbeat = 800 * time.Millisecond
	// tendInterval is how often the wire is tended.
	tendInterval = time.Second
	// A peer that has acknowledged nothing for stallTime and some round trips may be stopped, so that pacing
	// serves nobody. After muteTime its link gets no new connections, until it answers. Those that are established stay.
	stallTime, muteTime = 100 * time.Millisecond, 500 * time.Millisecond
)

// clock is the state of a link's timed duties. Its times are the transport's, and 0 is none.
type clock struct {
	timer *time.Timer
	soon  bool // it is set for a shortTick

	quietSince    time.Duration // since when the peer has not acknowledged what waits for that
	ackedAtTick   uint64
	stalled, mute bool
	heardAt       time.Duration // when a tick last found new frames
	takenByThen   uint64
	lastBeatDue   bool // no heartbeat has followed the end of the last connection

	progressed   time.Duration // when the lingering connections were last given more time
	ackedByThen  uint64
	tended       time.Duration
	tendedAt     uint64 // the sum of both positions then
	creditAtTend int32
	tendsAgain   bool
}

// touch follows any traffic. It is cheap enough for every frame.
func (l *link) touch() {
	if !l.soon {
		l.soon = true
		l.tickAfter(shortTick)
	}
}

func (l *link) tickAfter(d time.Duration) {
	if l.timer == nil {
		l.timer = time.AfterFunc(d, l.tick)
	} else {
		l.timer.Reset(d)
	}
}

func (l *link) stopClock() {
	l.soon = true
	if l.timer != nil {
		l.timer.Stop()
	}
}

// tick takes the lock. It first takes in what has arrived, since it may be this process that was paused.
func (l *link) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.alive() {
		return
	}
	if !l.driving && !l.polled {
		l.receive(false)
	}
	if !l.alive() {
		return
	}
	now := l.t.now()
	l.soon, l.ackDue = false, l.owesAck
	l.reviewSilence(now)
	l.reviewHeartbeat(now)
	if l.traits.Resets && (l.closers.Len() > 0 || l.farewell != nil) {
		l.reviewSafety()
	}
	if l.acked != l.ackedByThen && now-l.progressed >= progressInterval {
		l.progressed, l.ackedByThen = now, l.acked
		l.reviewLingering(true)
	}
	if now-l.tended >= tendInterval {
		l.tend(now)
	}
	l.reviewIdleness(now)
	if !l.alive() {
		return
	}
	if next := l.nextTick(now); next > 0 && !l.soon {
		l.tickAfter(next)
	}
	l.driveHere()
}

// nextTick returns 0 if no duty is left.
func (l *link) nextTick(now time.Duration) time.Duration {
	switch {
	case l.quietSince != 0 && !l.stalled:
		return shortTick
	case l.quietSince != 0 && (!l.mute || l.closers.Len() > 0) || l.farewell != nil || l.credit.withholding:
		return longTick
	}
	next := l.idleTimeLeft(now)
	if l.hasHeartbeat() && l.quietSince == 0 {
		return max(l.heardAt+heartbeat-now, shortTick)
	}
	if l.tendsAgain || l.sent+l.taken != l.tendedAt || l.acked != l.ackedByThen {
		next = min(cmp.Or(next, tendInterval), tendInterval)
	}
	return next
}

// awaitsPeer reports whether there are frames that the peer is to acknowledge, put or not.
func (l *link) awaitsPeer() bool {
	return l.acked < l.spoken || l.control.Len() > 0 || l.retirementDue || l.resumer.isResuming()
}

// reviewSilence looks whether the peer acknowledges.
func (l *link) reviewSilence(now time.Duration) {
	if !l.awaitsPeer() {
		l.quietSince = 0
		return
	}
	if l.quietSince == 0 || l.acked != l.ackedAtTick {
		l.quietSince, l.ackedAtTick = now, l.acked
	}
	quiet, rtt := now-l.quietSince, l.pacer.roundTrip()
	if quiet >= stallTime+2*rtt && !l.stalled {
		l.stalled = true
		l.reviewLingering(false)
		for _, c := range l.heavy.Values() {
			c.moveTo(nil)
			c.schedule()
		}
	}
	if quiet >= muteTime+4*rtt && !l.mute {
		l.mute = true
		l.resumer.stir()
		l.tellRoute()
		for _, c := range l.unsent() {
			c.leave()
		}
	}
}

// hasHeartbeat reports whether a silent path must be noticed although this side has nothing to say. Only a client
// can look for another, and the server may be waiting to send, or for the acknowledgement that ends its lingering.
func (l *link) hasHeartbeat() bool {
	return l.resumer != nil && l.route != nil && !l.traits.Direct && (l.open > 0 || l.lastBeatDue)
}

func (l *link) reviewHeartbeat(now time.Duration) {
	if l.taken != l.takenByThen {
		l.heardAt, l.takenByThen = now, l.taken
	}
	if l.hasHeartbeat() && l.quietSince == 0 && now-l.heardAt >= heartbeat {
		l.askDue, l.lastBeatDue = true, false
	}
}

// answers follows an acknowledgement on a link that was stalled.
func (l *link) answers() {
	wasMute := l.mute
	l.stalled, l.mute = false, false
	if wasMute {
		l.tellRoute()
	}
}

func (l *link) tend(now time.Duration) {
	var err error
	l.tendsAgain, err = l.wire.Tend()
	if err != nil && l.resumer != nil {
		err = l.resumer.fatal(err)
	}
	if err != nil {
		l.fail(err)
	}
	if l.credit.credit == l.creditAtTend {
		l.surplus = l.credit.surplus()
	}
	l.tendsAgain = l.tendsAgain || l.credit.surplus() > 0
	l.tended, l.tendedAt, l.creditAtTend = now, l.sent+l.taken, l.credit.credit
	l.handovers.Trim()
	l.closers.Trim()
}
