package shm

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// spinTime outlasts a wake-up, or two sides that had once slept would never meet awake.
	spinTime = 100 * time.Microsecond
	// maxAwake bounds a run of spins. Go polls the network promptly only when it has
	// nothing to run, and other links and the program's sockets depend on that.
	maxAwake = time.Millisecond
	// maxRest is the most sleeps between two spins that are in vain.
	maxRest = 64
	// A link is crowded for crowdSpins after it has had news of crowd slabs at once.
	crowd, crowdSpins = 3, 16
	// A yield that takes slowYield rules out others for yieldPause.
	slowYield, yieldPause = time.Millisecond, 100 * time.Millisecond
)

// spinner decides whether a link polls before it sleeps. A wake-up costs ten times a
// round trip, so polling pays while traffic is dense, and is given up when it is not.
type spinner struct {
	since         time.Time // the first spin after the last sleep
	rest, backoff int       // sleeps before the next spin, and after the next vain one
	crowded       int
	yieldFrom     time.Time
}

// spin polls for a moment, and reports whether news came. One link of a transport
// polls at a time.
func (l *link) spin() (paid bool) {
	s := &l.spinner
	if s.crowded = max(s.crowded-1, 0); len(l.notices) >= crowd {
		s.crowded = crowdSpins
	}
	if s.rest > 0 && s.crowded == 0 {
		s.rest--
	} else if !l.t.NoSpin && !l.t.spinning.Swap(true) {
		paid = s.poll(&l.inbox)
		l.t.spinning.Store(false)
	}
	if !paid {
		s.since = time.Time{}
	}
	return paid
}

func (s *spinner) poll(inbox *mailbox) bool {
	start := time.Now()
	if s.since.IsZero() {
		s.since = start
	} else if start.Sub(s.since) > maxAwake {
		return false
	}
	// The goroutines that the last news has readied run first.
	for runtime.Gosched(); inbox.isEmpty(); runtime.Gosched() {
		if time.Since(start) > spinTime {
			s.rest, s.backoff = s.backoff, min(2*s.backoff+1, maxRest)
			return false
		}
		if s.crowded > 0 && start.After(s.yieldFrom) {
			s.yield()
		}
	}
	s.rest, s.backoff = 0, 0
	return true
}

// yield offers the core to a peer that has much to do, and may be waiting for it. On
// a busy machine some other program takes it instead, for a whole time slice.
func (s *spinner) yield() {
	start := time.Now()
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	if time.Since(start) > slowYield {
		s.yieldFrom = start.Add(yieldPause)
	}
}
