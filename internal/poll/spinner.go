// Package poll is the one policy by which a goroutine that waits makes the progress itself.
//
// Sleeping and being woken costs more than a round trip in shared memory or on loopback. So a
// waiter first reads the socket, ring or completion queue, for as long as that pays and harms
// nobody:
//
//   - It has a credit of time. A hit adds what a wake-up would have cost, less the time spun. The
//     waiter may spin for its credit and 60 µs more. After a miss it is in debt, and sleeps at once
//     until enough waits have paid that off. So a run of quick answers rides out a stall, and paced
//     traffic is hardly polled.
//   - After a microsecond it lets other goroutines run between its polls. It may have woken one
//     just now, which would otherwise have to wait for another thread.
//   - It offers its core to other threads every 10 µs, and at once while they take it: the peer
//     may be waiting for that very core. If that goes on it sleeps once, so that the kernel can wake
//     it on an idle core. A time slice lost to a busy program adds to the debt.
//   - One that polls for other goroutines offers its core only every 60 µs. Go wakes a second thread
//     for those, and that would take the core only to look for work.
//   - One processor is always left to the rest of the program, so with only one nobody polls.
package poll

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// patience outlasts a wake-up, or two sides that had once slept would never meet awake.
	patience = 60 * time.Microsecond
	// wakeUpCost is what a hit earns, and repayment what a wait that sleeps at once does.
	wakeUpCost, repayment = 20 * time.Microsecond, time.Microsecond
	maxCredit, maxDebt    = 2 * time.Millisecond, 16 * time.Millisecond

	// Other goroutines may run after goyieldAfter, and other threads once in each yieldInterval.
	goyieldAfter  = time.Microsecond
	yieldInterval = 10 * time.Microsecond
	// A yield that takes longer than idleYield has let another thread run, and one that takes
	// longer than slowYield has given a busy program a time slice.
	idleYield, slowYield = 1500 * time.Nanosecond, 500 * time.Microsecond
	// After maxShared yields in a row have let another thread run, the waiter sleeps once.
	maxShared = 8
)

// spinning counts the process's waiters that poll. One that finds its result ready leaves it alone.
var spinning atomic.Int32

var epoch = time.Now()

// Spinner is one waiter's experience. Goroutines that share it take turns, and those that
// find it taken do not poll.
type Spinner struct {
	// Serves is set if it polls for other goroutines, and wakes them.
	Serves bool

	taken atomic.Bool // guards the rest

	credit time.Duration
	shared int32 // how many yields in a row have let another thread run
	spare  int32 // processors besides the one that is left alone
}

// Spin calls poll, which reports progress, until done holds, ctx ends or polling should stop. It
// reports whether done holds.
func (s *Spinner) Spin(ctx context.Context, poll, done func() bool) bool {
	if taken := s.taken.Swap(true); taken {
		return false
	}
	defer s.taken.Store(false)
	return s.spin(ctx, poll, done)
}

// spin is for the goroutine that has taken s.
func (s *Spinner) spin(ctx context.Context, poll, done func() bool) bool {
	if !s.due() {
		return false
	}
	count := spinning.Add(1)
	defer spinning.Add(-1)
	var now, idleSince, yielded time.Duration
	for count <= s.spare && ctx.Err() == nil {
		progress := poll()
		if done() {
			s.earn(wakeUpCost - (now - idleSince))
			return true
		}
		now = time.Since(epoch)
		switch {
		case progress || idleSince == 0:
			idleSince, yielded = now, now
		case now-idleSince > s.credit+patience:
			s.miss(0)
			return false
		case s.shared >= maxShared:
			s.shared = 0
			return false
		case s.offersCore(now - yielded):
			yield()
			yielded = time.Since(epoch)
			s.shared++
			if yielded-now <= idleYield {
				s.shared = 0
			}
			if lost := yielded - now; lost > slowYield {
				s.miss(lost)
				return done()
			}
			now = yielded // An answer that has come meanwhile was not a quick one.
			fallthrough
		case now-idleSince > goyieldAfter:
			spinning.Add(-1) // Another waiter may have this processor meanwhile.
			goyield()
			count = spinning.Add(1)
		}
	}
	return false
}

func (s *Spinner) offersCore(sinceLast time.Duration) bool {
	if s.Serves {
		return sinceLast > patience
	}
	return s.shared > 0 || sinceLast > yieldInterval
}

// Served credits the one goroutine that uses s with the wake-ups that a hit has spared so many others.
func (s *Spinner) Served(waiters int) { s.earn(time.Duration(waiters) * wakeUpCost) }

func (s *Spinner) earn(d time.Duration) { s.credit = min(s.credit+d, maxCredit) }

// miss puts the next spin off, all the more if a yield has lost the processor for long.
func (s *Spinner) miss(lost time.Duration) {
	s.credit, s.shared, s.spare = -min(patience+lost, maxDebt), 0, 0
}

func (s *Spinner) due() bool {
	if s.credit < 0 {
		s.credit += repayment
		return false
	}
	if s.spare == 0 { // Asking takes a lock, so it is not done again while polling pays.
		s.spare = int32(runtime.GOMAXPROCS(0) - 1)
	}
	return s.spare > 0
}
