package cmwire

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
)

// events is the sink of a wire's id. Neither it nor a completion takes the link's lock, so a caller
// may hold that while the transport underneath has its own.
type events struct {
	wake  chan struct{}
	ended atomic.Pointer[error]

	mu   sync.Mutex
	seen [cm.EventEnded]cm.Event // the first of each kind
}

// Event implements [cm.Sink]. Whether the wire's messages were delivered is of no interest, since
// the link has its own acknowledgements.
func (s *events) Event(e cm.Event) {
	switch {
	case e.Kind == cm.EventEnded:
		s.fail(cmp.Or(e.Err, link.ErrPeerGone))
	case e.Kind < cm.EventEnded:
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.seen[e.Kind].Kind == 0 {
			s.seen[e.Kind] = e
			s.rouse()
		}
	}
}

// fail notes why nothing more will come. The first cause counts.
func (s *events) fail(cause error) {
	s.ended.CompareAndSwap(nil, &cause)
	s.rouse()
}

func (s *events) err() error {
	if cause := s.ended.Load(); cause != nil {
		return *cause
	}
	return nil
}

// rouse ends the wait of await or Watch, or else the next one.
func (s *events) rouse() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *events) event(kind cm.EventKind) cm.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seen[kind]
}

// await returns the first of the kinds that has come.
func (s *events) await(ctx context.Context, kinds ...cm.EventKind) (cm.Event, error) {
	for {
		err := cmp.Or(s.err(), ctx.Err()) // first, so that no event before it is missed
		for _, kind := range kinds {
			if e := s.event(kind); e.Kind == kind {
				return e, nil
			}
		}
		if err != nil {
			return cm.Event{}, err
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
		}
	}
}
