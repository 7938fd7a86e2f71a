// Package poll is the one policy by which a goroutine that waits makes the progress itself.
//
// Sleeping and being woken costs more than a round trip in shared memory or on loopback. So a
// waiter first reads the socket, ring or completion queue, for as long as that pays and harms
// nobody:
//
//   - It gives up after 100 µs without progress. Each such miss doubles the number of waits that
//     it then skips, up to 1,024, and each hit halves it.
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
	// pollsPerLook spreads the cost of reading the clock.
	pollsPerLook = 16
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
	var idleSince time.Duration
	for polls := 1; process.wakeUps.Load() == s.wakeUps; polls++ {
		if progress := poll(); progress {
			idleSince = 0
		}
		if done() {
			s.backoff /= 2
			return true
		}
		if polls%pollsPerLook != 0 {
			continue
		}
		select {
		case <-cancel:
			return false
		default:
		}
		switch now := time.Since(epoch); {
		case idleSince == 0:
			idleSince = now
		case now-idleSince > patience:
			s.skips, s.backoff = s.backoff, min(2*s.backoff+1, maxSkips)
			return false
		}
	}
	return false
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
