// Package poll is the one policy by which a goroutine that waits makes the progress itself.
//
// Sleeping and being woken costs more than a round trip in shared memory or on loopback. So a
// waiter first reads the socket, ring or completion queue, for as long as that pays and harms
// nobody:
//
//   - It gives up after 100 µs without progress. Each such miss doubles the number of waits that
//     it then skips, up to 1,024, and each hit halves it.
//   - After a microsecond it lets other goroutines run between its polls. It may have woken one
//     just now, which would otherwise have to wait for another thread.
//   - It offers its core to other threads every 10 µs, and at once while they take it: the peer
//     may be waiting for that very core. If a busy program takes it, thousands of waits are skipped.
//   - It stops when another waiter has been woken, and does not start while many are.
//   - One processor is always left to the rest of the program, so with only one nobody polls.
package poll

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"
)

const (
	// patience outlasts a wake-up, or two sides that had once slept would never meet awake.
	patience = 100 * time.Microsecond
	maxSkips = 1024

	selfish       = time.Microsecond
	yieldInterval = 10 * time.Microsecond
	// A yield that takes longer than idleYield has let another thread run, and one that takes
	// longer than slowYield has given a busy program a time slice.
	idleYield, slowYield      = 1500 * time.Nanosecond, 500 * time.Microsecond
	lostPerSkip, maxLostSkips = 500 * time.Nanosecond, 16 << 10
)

// process is what all waiters share. Neither word is written by one that finds its result ready.
var process struct {
	wakeUps  atomic.Int32
	_        cpu.CacheLinePad
	spinning atomic.Int32
}

var epoch = time.Now()

// Woke is called by whoever wakes a waiter, which now needs a processor.
func Woke() { process.wakeUps.Add(1) }

// Spinner is one waiter's experience. Goroutines that share it take turns, and those that
// find it taken do not poll.
type Spinner struct {
	taken atomic.Bool // guards the rest

	skips, backoff int32
	sharing        bool  // the last yield has let another thread run
	wakeUps        int32 // as last seen
	spare          int32 // processors besides the one that is left alone
}

// Spin calls poll, which reports progress, until done holds or polling should stop. It
// reports whether done holds. A closed cancel stops it too.
func (s *Spinner) Spin(poll, done func() bool, cancel <-chan struct{}) bool {
	if taken := s.taken.Swap(true); taken {
		return false
	}
	defer s.taken.Store(false)
	if !s.due() {
		return false
	}
	spinning := process.spinning.Add(1)
	defer process.spinning.Add(-1)
	if spinning > s.spare {
		return false
	}
	var idleSince, yielded time.Duration
	for process.wakeUps.Load() == s.wakeUps && !ended(cancel) {
		progress := poll()
		if done() {
			s.backoff /= 2
			return true
		}
		now := time.Since(epoch)
		switch {
		case progress || idleSince == 0:
			idleSince, yielded = now, now
		case now-idleSince > patience:
			s.miss(0)
			return false
		case s.sharing || now-yielded > yieldInterval:
			yield()
			yielded = time.Since(epoch)
			s.sharing = yielded-now > idleYield
			if lost := yielded - now; lost > slowYield {
				s.miss(lost)
				return done()
			}
			fallthrough
		case now-idleSince > selfish:
			goyield()
		}
	}
	return false
}

func ended(cancel <-chan struct{}) bool {
	select {
	case <-cancel:
		return true
	default:
		return false
	}
}

// miss puts the next spin off, all the more if a yield has lost the processor for long.
func (s *Spinner) miss(lost time.Duration) {
	s.skips = max(s.backoff, int32(min(lost/lostPerSkip, maxLostSkips)))
	s.backoff, s.sharing = min(2*s.backoff+1, maxSkips), false
}

func (s *Spinner) due() bool {
	wakeUps := process.wakeUps.Load()
	woken := wakeUps - s.wakeUps
	s.wakeUps = wakeUps
	if s.spare == 0 && s.skips == 0 || woken == 1 { // asking takes a lock, so not while it is hot or crowded
		s.spare = int32(runtime.GOMAXPROCS(0) - 1)
	}
	if s.skips > 0 {
		s.skips--
		return false
	}
	return s.spare > 0 && woken <= s.spare
}
