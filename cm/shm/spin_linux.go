package shm

import (
	"runtime"
	"time"
)

const (
	spinTime = 20 * time.Microsecond
	maxRest  = 64
)

// spinner remembers whether polling has paid on a link.
type spinner struct {
	rest, backoff int // sleeps to go before the next spin, and after the next vain one
}

// spin polls for news for a moment, and reports whether some came.
func (l *link) spin() bool {
	s := &l.spinner
	if s.rest > 0 {
		s.rest--
		return false
	}
	if l.t.NoSpin || l.t.spinning.Swap(true) {
		return false
	}
	defer l.t.spinning.Store(false)
	runtime.Gosched()
	for start := time.Now(); l.inbox.isEmpty(); runtime.Gosched() {
		if time.Since(start) > spinTime {
			s.rest, s.backoff = s.backoff, min(2*s.backoff+1, maxRest)
			return false
		}
	}
	s.backoff = 0
	return true
}
