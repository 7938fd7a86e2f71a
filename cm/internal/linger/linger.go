// Package linger bounds a transport's connections that have ended and still wait for
// their peers: in number, and in the time that one may go without progress.
package linger

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wv/wv/internal/alarm"
	"github.com/wv/wv/internal/list"
)

// How long a connection may go without progress, and how long Close waits in all.
const (
	Patience      = 3 * time.Minute
	closePatience = 5 * time.Second
	CloseLimit    = 30 * time.Second
	hurriedLimit  = 100 * time.Millisecond
)

// minLimit is how many connections may linger, whatever limit is set.
const minLimit = 1024

// The reasons to give a connection up.
var (
	ErrStalled = fmt.Errorf("the peer made no progress for %v", Patience)
	ErrCrowded = errors.New("the connection had stalled longest, and had to make way")
	ErrClosed  = errors.New("the provider was closed before the peer had confirmed them")
)

// Entry is one connection's place in a Set.
type Entry struct {
	// Wake is called, with no lock held, when the connection is given up and when the set
	// starts to close. The connection then looks at [Set.Err].
	Wake func()

	// Guarded by Set.mu.
	node       list.Node[Entry]
	progressed time.Time
	err        error
	removed    chan struct{} // made on demand
}

// Set is one transport's lingering connections. Its zero value is ready for use, and it calls nothing with
// its lock held.
type Set struct {
	// ClosePatience, if a test sets it before the first use, replaces closePatience.
	ClosePatience time.Duration
	// Limit is [cm.Options.MaxLingering]. It is set before the first use.
	Limit int

	mu      sync.Mutex
	waiting list.List[Entry] // not given up; the longest without progress first
	present sync.WaitGroup   // added and not yet removed
	closed  time.Time        // when Close was called
	hurried bool
	timer   *alarm.Alarm
}

// Add starts e's time. The connection calls Remove when it is done, also if it is given up.
func (s *Set) Add(e *Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.present.Add(1)
	e.progressed = time.Now()
	s.waiting.PushBack(&e.node, e)
	if s.waiting.Len() == 1 || s.crowded() {
		s.arm()
	}
}

// Progress starts e's time afresh.
func (s *Set) Progress(e *Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.node.Linked() {
		s.waiting.Remove(&e.node)
		e.progressed = time.Now()
		s.waiting.PushBack(&e.node, e)
	}
}

// Remove is called once for each Add, when the connection has let go of what it held.
func (s *Set) Remove(e *Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting.Remove(&e.node)
	if s.waiting.Len() == 0 {
		s.timer.Stop()
	}
	if e.removed != nil {
		close(e.removed)
	}
	s.present.Done()
}

// Err returns why e is given up, or nil.
func (s *Set) Err(e *Entry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return e.err
}

// Closing reports whether Close has been called.
func (s *Set) Closing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.closed.IsZero()
}

// MakeWay gives up the connection that has stalled longest, and waits for its Remove. It
// reports whether there was one. The caller holds no connection's lock.
func (s *Set) MakeWay() bool {
	s.mu.Lock()
	e := s.waiting.Front()
	if e == nil {
		s.mu.Unlock()
		return false
	}
	s.waiting.Remove(&e.node)
	e.err, e.removed = ErrCrowded, make(chan struct{})
	s.mu.Unlock()
	e.Wake()
	<-e.removed
	return true
}

// Hurry cuts the time that they have after Close down to a moment.
func (s *Set) Hurry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hurried = true
	s.arm()
}

// Close shortens the time that the connections have, also those added later.
func (s *Set) Close() {
	s.mu.Lock()
	s.closed = time.Now()
	s.arm()
	entries := s.waiting.Values()
	s.mu.Unlock()
	for _, e := range entries {
		e.Wake()
	}
}

// Wait returns when every entry has been removed. No Add may overlap it.
func (s *Set) Wait() { s.present.Wait() }

func (s *Set) crowded() bool { return s.waiting.Len() > max(s.Limit, minLimit) }

// due returns when and why the first entry is to be given up.
func (s *Set) due() (time.Time, error) {
	progressed := s.waiting.Front().progressed
	switch {
	case s.crowded():
		return progressed, ErrCrowded
	case s.closed.IsZero():
		return progressed.Add(Patience), ErrStalled
	case s.hurried:
		return s.closed.Add(hurriedLimit), ErrClosed
	}
	patience := cmp.Or(s.ClosePatience, closePatience)
	return s.closed.Add(min(max(progressed.Sub(s.closed), 0)+patience, CloseLimit)), ErrClosed
}

// arm sets the timer for the first entry. Progress and Remove only ever put that time off,
// so they leave the timer alone.
func (s *Set) arm() {
	if s.waiting.Len() == 0 {
		return
	}
	at, _ := s.due()
	if s.timer == nil {
		s.timer = &alarm.Alarm{Ring: s.expire}
	}
	s.timer.Set(time.Until(at))
}

func (s *Set) expire() {
	var expired []*Entry
	s.mu.Lock()
	for s.waiting.Len() > 0 {
		at, reason := s.due()
		if time.Until(at) > 0 {
			break
		}
		e := s.waiting.Front()
		s.waiting.Remove(&e.node)
		e.err = reason
		expired = append(expired, e)
	}
	s.arm()
	s.mu.Unlock()
	for _, e := range expired {
		e.Wake()
	}
}
