package poll

import (
	"sync/atomic"
	"time"
)

// Poller is a connection as its waiters see it. It has the contract of cm.Poller: from Poll
// until Rest, its background goroutine may sleep through what arrives.
type Poller interface {
	Poll() (progress bool)
	Rest()
}

// leaseTime is how often it is checked whether a waiter that has left with its result has
// come back. Resting after each wait would cost as much as polling saves.
const leaseTime = time.Millisecond

// The states of a lease.
const (
	unleased = iota
	unused   // since the last check
	used
)

// Source sees to it that a Poller is always polled or resting.
type Source struct {
	Poller Poller

	spinner  Spinner
	sleepers atomic.Int32
	queues   atomic.Int32
	lease    atomic.Int32
	timer    atomic.Pointer[time.Timer]
}

// Sleep counts in a waiter that does not poll, or with -1 counts it out. While there is one,
// those that poll leave the source resting. The waiter then calls Rest.
func (s *Source) Sleep(delta int32) { s.sleepers.Add(delta) }

// Feed is Sleep for a [Queue] that awaits a value from the source. That has waiters which poll
// for themselves, but may be asleep.
func (s *Source) Feed(delta int32) { s.queues.Add(delta) }

// Spin polls for one waiter, and reports whether done holds.
func (s *Source) Spin(done func() bool, cancel <-chan struct{}) bool {
	polled := false
	hit := s.spinner.Spin(func() bool {
		polled = true
		return s.Poller.Poll()
	}, done, cancel)
	if polled {
		s.leave(hit)
	}
	return hit
}

// leave follows polling. The waiter keeps the lease only if it expects to be back.
func (s *Source) leave(hit bool) {
	mayKeep := func() bool { return hit && s.sleepers.Load() == 0 && s.queues.Load() == 0 }
	if mayKeep() && s.lease.Load() != used {
		if earlier := s.lease.Swap(used); earlier == unleased {
			s.arm()
		}
	}
	// Again, since a waiter that has gone to sleep meanwhile may have called Rest before the last poll.
	if !mayKeep() {
		s.Rest()
	}
}

// Rest hands the connection back to its background goroutine, unless that has it.
func (s *Source) Rest() { s.Poller.Rest() }

func (s *Source) arm() {
	if timer := s.timer.Load(); timer != nil {
		timer.Reset(leaseTime)
	} else {
		s.timer.Store(time.AfterFunc(leaseTime, s.check))
	}
}

func (s *Source) check() {
	if expired := s.lease.CompareAndSwap(unused, unleased); expired {
		s.Rest()
		return
	}
	s.lease.Store(unused)
	s.arm()
}
