package mux

import (
	"cmp"
	"errors"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/linger"
)

// A link that has not failed ends in three steps. It retires, and so gets no more connections. Its
// last connection ends. Then it closes, once the transport underneath has its last frames.

// minUnused is how long a link is safe from having to make way.
const minUnused = time.Second

var errUnused = errors.New("the link is unused")

// review retires a link that has been unused for long, and ends a retiring one that has nothing
// left to do. It needs l.mu.
func (l *link) review() {
	unused := len(l.conns) == 0 && l.ready.Len() == 0
	if unused {
		l.countIdleTime()
	} else {
		l.unusedSince = time.Time{}
	}
	if l.retiring && l.listener != nil {
		l.stopRequests(l.last)
	}
	switch {
	case unused && l.retiring && l.flushed():
		l.cause = cmp.Or(l.cause, errUnused)
	case l.closing != nil:
		l.cause = cmp.Or(l.cause, l.t.closing.Err(l.closing))
	case unused && l.retiring, l.closed:
		l.closing = &linger.Entry{Wake: l.rouse}
		l.t.closing.Add(l.closing)
	}
}

// countIdleTime retires an unused link whose time is up, or else sets the timer for that.
func (l *link) countIdleTime() {
	now := time.Now()
	if l.unusedSince.IsZero() {
		l.unusedSince = now
	}
	left := l.t.IdleTimeout - now.Sub(l.unusedSince)
	switch setUpLeft := setUpTime - now.Sub(l.began); {
	case l.listener == nil && !l.events[cm.EventEstablished]:
		left = setUpLeft
	case l.last == 0: // the first request may be on its way
		left = max(left, setUpLeft)
	}
	if left > 0 {
		l.timer.Reset(left)
	} else {
		l.retiring = true
	}
}

// flushed reports whether the transport underneath has all that the peer should hear.
func (l *link) flushed() bool {
	if l.buffers == nil {
		return true
	}
	// Close waits for a peer that has yet to speak only if its first request may be on its way.
	silent := l.posted == 0 && l.arrived.Load() == 0 && (l.listener == nil || time.Since(l.began) >= setUpTime)
	if l.closed && silent {
		return true
	}
	return l.retirement == nil && l.completed.Load() == l.posted
}

// retire has the link take no more connections, and end with its last.
func (l *link) retire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retiring = true
	l.rouse()
}

// leaving reports whether the link gets no more connections.
func (l *link) leaving() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.retiring || l.cause != nil
}

// retireIfUnused reports whether the link makes way for another.
func (l *link) retireIfUnused() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unusedSince.IsZero() || time.Since(l.unusedSince) < minUnused {
		return false
	}
	l.retiring = true
	l.rouse()
	return true
}

// close is retire with a bound on the time. Every connection has ended.
func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retiring, l.closed = true, true
	l.rouse()
}
