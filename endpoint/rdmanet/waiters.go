package rdmanet

import (
	"sync"
	"time"
)

// waiters are the calls blocked in one direction, with their deadline. The
// methods need the condition's lock.
type waiters struct {
	sync.Cond
	deadline time.Time
	timer    *time.Timer // started by wait, so a deadline that nobody waits for is free
}

func (w *waiters) setDeadline(t time.Time) {
	w.deadline = t
	if w.timer != nil {
		w.timer.Stop()
	}
	w.Broadcast()
}

func (w *waiters) expired() bool {
	return !w.deadline.IsZero() && time.Until(w.deadline) <= 0
}

// wait returns after a Broadcast, and at the deadline at the latest.
func (w *waiters) wait() {
	switch {
	case w.deadline.IsZero():
	case w.timer == nil:
		w.timer = time.AfterFunc(time.Until(w.deadline), w.wake)
	default:
		w.timer.Reset(time.Until(w.deadline))
	}
	w.Wait()
}

// wake takes the lock, so that it cannot come between wait's timer and its Wait.
func (w *waiters) wake() {
	w.L.Lock()
	defer w.L.Unlock()
	w.Broadcast()
}
