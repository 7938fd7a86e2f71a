// Package alarm is a timer for giving up on a peer, which does not blame the peer for a pause of
// this process.
//
// After a pause, such as SIGSTOP or a frozen container, the timers that have come due run before
// the goroutines that would read the answers which came meanwhile. An [Alarm] therefore also looks
// at the clock shortly before it is due. If either look is late, it waits as long again before it
// rings, within bounds, and only once.
package alarm

import (
	"sync"
	"time"
)

const (
	// lead is how long before it is due the alarm first looks, and the least that it waits after a pause.
	lead = 20 * time.Millisecond
	// maxGrace is the most that it waits after a pause.
	maxGrace = 2 * time.Second
)

// Alarm is stopped at its zero value. Its methods are safe for concurrent use.
type Alarm struct {
	// Ring is called on a goroutine of its own. As with a timer, that may be just after Set or Stop.
	Ring func()

	mu        sync.Mutex
	timer     *time.Timer
	due, next time.Time // when to ring, which is zero while it is stopped; and when to look
	excusable bool      // a pause would still put the ring off
}

// Set has the alarm ring after d, in place of any earlier time.
func (a *Alarm) Set(d time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	a.due, a.excusable = now.Add(d), d > 0
	a.schedule(now)
}

// Stop keeps the alarm from ringing.
func (a *Alarm) Stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.due.IsZero() {
		a.due = time.Time{}
		a.timer.Stop()
	}
}

func (a *Alarm) schedule(now time.Time) {
	a.next = a.due
	if a.excusable && a.due.Sub(now) > lead {
		a.next = a.due.Add(-lead)
	}
	if a.timer == nil {
		a.timer = time.AfterFunc(a.next.Sub(now), a.fire)
	} else {
		a.timer.Reset(a.next.Sub(now))
	}
}

func (a *Alarm) fire() {
	if ring := a.look(time.Now()); ring {
		a.Ring()
	}
}

// look reports whether it is time to ring, and otherwise schedules the next look.
func (a *Alarm) look(now time.Time) (ring bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.due.IsZero() {
		return false
	}
	if late := now.Sub(a.next); a.excusable && late > lead/2 {
		a.due, a.excusable = now.Add(min(lead+late, maxGrace)), false
	}
	if now.Before(a.due) {
		a.schedule(now)
		return false
	}
	a.due = time.Time{}
	return true
}
