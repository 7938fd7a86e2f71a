package poll

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Poller is a connection as its waiters see it. It has the contract of cm.Poller: from Poll
// until Rest, its background goroutine may sleep through what arrives.
type Poller interface {
	Poll() (progress bool)
	Rest()
}

// Source sees to it that a Poller is never left unread while anyone waits for it.
//
// Resting after each wait would cost as much as polling saves. So a waiter that leaves with its
// result keeps the source, on a lease, unless anyone else waits for it. And whoever starts to wait
// without polling takes it back. The first notes itself as the keeper and then looks for waiters,
// while the second counts itself in and then looks for a keeper, so one of them sees the other.
type Source struct {
	Poller Poller
	// Join, if set, is called by a waiter that leaves the polling to another, before it sleeps.
	Join func()

	crowded  atomic.Bool
	spinner  Spinner
	lease    lease
	keeper   atomic.Pointer[Source] // itself, or that of a queue; nil while it rests
	sleepers atomic.Int32

	feeding atomic.Pointer[Source] // that of the one queue in feeds, or nil, or several
	mu      sync.Mutex             // no other lock is taken with it held
	feeds   []feed
}

// feed is a queue that expects so many values from a source.
type feed struct {
	queue  *Source
	values int
}

// several stands for more than one queue.
var several = new(Source)

// Shared is a Poller that several connections have in common, such as those of a link. Their waiters
// must then know of each other, so it has the Source for them all.
type Shared interface {
	// Source returns nil until it has one, and then always the same. It takes no lock.
	Source() *Source
}

// Spin polls for one waiter, and reports whether done holds. It leaves a crowd, or a source that another
// is polling, alone.
func (s *Source) Spin(ctx context.Context, done func() bool) bool {
	if taken := s.take(); !taken {
		if s.Join != nil {
			s.Join()
		}
		return done()
	}
	hit := s.spinner.spin(ctx, func() bool {
		progress := s.Poller.Poll()
		s.keep(s)
		return progress
	}, done)
	s.spinner.taken.Store(false)
	if hit && !s.awaitedBeside(s) {
		s.lease.renew(s)
	} else {
		s.Rest()
	}
	return hit
}

func (s *Source) take() bool {
	return !s.crowded.Load() && !s.Spinning() && !s.spinner.taken.Swap(true)
}

// SetCrowded says whether the source serves many waiters. Those leave it to its background goroutine, or it
// would change hands with every answer.
func (s *Source) SetCrowded(crowded bool) {
	if s.crowded.Load() != crowded {
		s.crowded.Store(crowded)
	}
}

// Spinning reports whether a waiter is polling at this moment. That one looks for sleepers when it stops.
func (s *Source) Spinning() bool { return s.spinner.taken.Load() }

// Sleepers returns the number of waiters that do not poll.
func (s *Source) Sleepers() int { return int(s.sleepers.Load()) }

// Lapsed reports whether no waiter has kept the source since a lease last ran out.
func (s *Source) Lapsed() bool { return s.lease.state.Load() == lapsed }

// HandBack is Rest for a waiter that has counted itself in. It leaves the source to one that is polling.
func (s *Source) HandBack() {
	if !s.Spinning() {
		s.Rest()
	}
}

// keep follows each poll by keeper's waiter.
func (s *Source) keep(keeper *Source) {
	if s.keeper.Load() != keeper {
		s.keeper.Store(keeper)
	}
}

// awaitedBeside reports whether anyone waits for the source who does not poll through keeper.
func (s *Source) awaitedBeside(keeper *Source) bool {
	queue := s.feeding.Load()
	return s.sleepers.Load() > 0 || queue != nil && queue != keeper
}

// Sleep counts in a waiter that does not poll, or with -1 counts it out. It may be called with
// locks held. A waiter that has counted itself in then calls HandBack, with none held.
func (s *Source) Sleep(delta int32) { s.sleepers.Add(delta) }

// Rest hands the connection back to its background goroutine, unless that has it.
func (s *Source) Rest() {
	if s.keeper.Load() != nil {
		s.keeper.Store(nil)
		s.Poller.Rest()
	}
}

// feed changes the number of values that a queue expects.
func (s *Source) feed(queue *Source, delta int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.feeds, func(f feed) bool { return f.queue == queue })
	if i < 0 {
		i, s.feeds = len(s.feeds), append(s.feeds, feed{queue: queue})
	}
	s.feeds[i].values += delta
	if s.feeds[i].values == 0 {
		s.feeds = slices.Delete(s.feeds, i, i+1)
	}
	feeding := several
	switch len(s.feeds) {
	case 0:
		feeding = nil
	case 1:
		feeding = s.feeds[0].queue
	}
	if s.feeding.Load() != feeding {
		s.feeding.Store(feeding)
	}
}

// leaseTime is how often it is checked whether a keeper's waiter has come back.
const leaseTime = time.Millisecond

// The states of a lease.
const (
	unleased = iota
	lapsed   // since it was unleased
	unused   // since the last check
	used
)

// lease rests a source once its waiter has stayed away for one to two leaseTime.
type lease struct {
	state atomic.Int32
	timer atomic.Pointer[time.Timer]
}

func (l *lease) renew(s *Source) {
	if l.state.Load() == used {
		return
	}
	if earlier := l.state.Swap(used); earlier <= lapsed {
		l.arm(s)
	}
}

func (l *lease) arm(s *Source) {
	if timer := l.timer.Load(); timer != nil {
		timer.Reset(leaseTime)
	} else {
		l.timer.Store(time.AfterFunc(leaseTime, func() { l.check(s) }))
	}
}

func (l *lease) check(s *Source) {
	if expired := l.state.CompareAndSwap(unused, lapsed); expired {
		s.Rest()
		return
	}
	l.state.Store(unused)
	l.arm(s)
}
