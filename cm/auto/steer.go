package auto

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/wv/wv/cm/internal/link"
)

// These decide when a client's link changes its wire.

const (
	// attachTime bounds an attempt at a better path.
	attachTime = 10 * time.Second
	// Attempts to get a wire at all come ever less often, from the first of these to the second.
	minPause, maxPause = 5 * time.Millisecond, 250 * time.Millisecond
	// And each may take ever longer, likewise.
	minRecoverTime, maxRecoverTime = time.Second, 30 * time.Second
	// wakeTime is how long a server that has answered on a new connection may take to do so on its silent wire too.
	wakeTime = 100 * time.Millisecond
)

// Patience implements [link.Session].
func (s *client) Patience(cause error, silence time.Duration) time.Duration {
	return s.patience(cause, silence, s.PeerTimeout)
}

// Moving implements [link.Session].
func (s *client) Moving() bool { return s.moving.Load() }

// Run implements [link.Session].
func (s *client) Run(ctx context.Context, l *link.Switch) {
	defer s.Cutter.add(l)()
	for ctx.Err() == nil {
		if _, cause := trouble(l); cause != nil {
			s.recover(ctx, l)
			continue
		}
		s.current.failure = nil // It may have been silent for a while.
		l.Explain(s.note())
		var rested <-chan time.Time
		if w := s.nextBetter(); w != nil {
			rested = time.After(w.restLeft())
		}
		select {
		case <-ctx.Done():
		case <-l.Stirred():
		case <-rested:
			s.improve(ctx, l, s.nextBetter())
		}
	}
}

// trouble is [link.Switch.Trouble], after which Stirred tells only of what happens later.
func trouble(l *link.Switch) (silent bool, cause error) {
	select {
	case <-l.Stirred():
	default:
	}
	return l.Trouble()
}

// nextBetter returns the best way above the current one that may be tried now, or else the first that may be, or nil.
func (s *client) nextBetter() (next *way) {
	for _, w := range s.ways[:slices.Index(s.ways, s.current)] {
		if !errors.Is(w.failure, errOtherHost) && (next == nil || w.restLeft() < next.restLeft()) {
			next = w
		}
	}
	return next
}

// improve tries to move the link to w.
func (s *client) improve(ctx context.Context, l *link.Switch, w *way) {
	s.moving.Store(true)
	defer s.moving.Store(false)
	ctx, end := attempt(ctx, l, attachTime)
	defer end()
	if wire, path, err := s.attach(ctx, w); err == nil {
		l.Replace(wire, path)
	}
}

// attempt bounds one attempt. If the link needs a wire meanwhile, it has only a little more time, and
// it gets that because its own success may be why the old wire has ended.
func attempt(ctx context.Context, l *link.Switch, limit time.Duration) (_ context.Context, end func()) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	ctx, stop := withGrace(ctx, l.Stirred())
	return ctx, func() {
		stop()
		cancel()
	}
}

// recover returns once the link has a wire that works, or has ended.
func (s *client) recover(ctx context.Context, l *link.Switch) {
	for failures := 0; ctx.Err() == nil; failures++ {
		doublings := min(failures, 8)
		if done := s.recoverOnce(ctx, l, min(minRecoverTime<<doublings, maxRecoverTime)); done {
			return
		}
		select {
		case <-ctx.Done():
		case <-l.Stirred():
		case <-time.After(min(minPause<<doublings, maxPause)):
		}
	}
}

func (s *client) recoverOnce(ctx context.Context, l *link.Switch, limit time.Duration) (done bool) {
	silent, cause := trouble(l)
	if cause == nil {
		return true
	}
	ctx, end := attempt(ctx, l, limit)
	defer end()
	if silent && !s.pathIsAtFault(ctx, l) {
		return false
	}
	s.lose(cause)
	wire, path, err := s.attachQuickest(ctx)
	if err == nil {
		l.Replace(wire, path)
	} else if !silent && errors.Is(err, errServerGone) {
		l.Fail(err)
	}
	return err == nil
}

// pathIsAtFault reports whether the server answers on a new connection, while it still does not on the link's
// wire. One that was only stopped or slow answers on both, and so keeps a wire that is good.
func (s *client) pathIsAtFault(ctx context.Context, l *link.Switch) bool {
	if err := s.ask(ctx); err != nil {
		return false
	}
	select {
	case <-ctx.Done():
	case <-time.After(wakeTime):
	}
	_, cause := l.Trouble()
	return cause != nil
}

// lose notes the failure of the way in use, unless that is done. A cut says nothing about the way itself.
func (s *client) lose(cause error) {
	if s.current.failure != nil {
		return
	}
	if time.Since(s.since) >= steadyTime || errors.Is(cause, errCut) || errors.Is(cause, link.ErrLeft) {
		s.current.rest = 0
	}
	s.current.failed(cause)
}

// attachQuickest uses TCP if it may, since that is the quickest to set up, and leaves better ways to improve.
func (s *client) attachQuickest(ctx context.Context) (link.Wire, link.Path, error) {
	if s.paths&TCP != 0 {
		return s.attachOverTCP(ctx, s.waysOf(TCP))
	}
	wire, path, err := s.attach(ctx, s.waysOf(s.paths)[0])
	if err == nil {
		return wire, path, nil
	}
	if verdict := s.ask(ctx); errors.Is(verdict, errServerGone) {
		err = verdict
	}
	return nil, link.Path{}, err
}
