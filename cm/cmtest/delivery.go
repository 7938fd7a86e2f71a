package cmtest

import (
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// onSettled needs e.mu.
func (e *end) onSettled(event cm.Event) {
	switch {
	case !e.unsettled && !e.maySettle:
		e.suite.breach("event %q, and none is due", event.Kind)
	case len(e.others) > 0 && e.others[0].accepted:
		e.suite.breach("event %q before a %v was complete", event.Kind, e.others[0].Kind)
	default:
		e.unsettled, e.maySettle = false, false
		e.verdict <- event.Err
	}
}

// checkSettled runs when the transport has been closed.
func (e *end) checkSettled() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.unsettled {
		e.suite.breach("Close returned before EventSettled")
	}
}

// settled waits for EventSettled, and returns its error.
func (e *end) settled() error {
	e.suite.Helper()
	verdict, err := receive(e.suite, e.verdict, "EventSettled")
	require.NoError(e.suite, err)
	return verdict
}

func testDelivery(s *suite) {
	if !s.limits.CompletesEarly {
		s.Skip("a Send or Write that has succeeded is with the peer")
	}
	s.run("Flush", func(s *suite) {
		s.eachSide(func(s *suite, a, b *end) {
			data := pattern(s.size(1<<20), 1)
			memory := make([]byte, len(data))
			remote, deregister := b.device.register(memory, cm.RemoteWrite)
			a.post(cm.OpWrite, data, remote)
			a.post(cm.OpFlush, nil, cm.Remote{}).succeed()
			deregister()
			s.same(data, memory, "the peer's memory")
			a.destroy()
			require.NoError(s, a.settled())
		})
	})
	s.run("all was received", func(s *suite) {
		s.eachSide(func(s *suite, a, b *end) {
			a.tell(b)
			b.tell(a)
			a.destroy()
			require.NoError(s, a.settled())
			require.NoError(s, b.settled())
		})
	})
	s.run("a Write is refused", func(s *suite) {
		s.eachSide(func(s *suite, a, _ *end) {
			err := a.post(cm.OpWrite, pattern(8, 1), cm.Remote{Len: 8, Key: 1}).wait()
			a.destroy()
			if err == nil {
				require.ErrorIs(s, a.settled(), cm.ErrUndelivered)
			}
		})
	})
	if s.limits.EarlyMessages {
		s.run("a message is dropped", func(s *suite) {
			s.eachSide(func(s *suite, a, b *end) {
				a.send([]byte("unwanted")).succeed()
				b.destroy()
				require.ErrorIs(s, a.settled(), cm.ErrUndelivered)
			})
		})
	}
}
