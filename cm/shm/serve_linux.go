package shm

import (
	"errors"
	"os"
	"slices"
	"time"
)

// serve handles the peer's signals until the link fails or is shut.
func (l *link) serve() error {
	sleeper := newSleeper(l)
	for gone := false; !l.isShut(); {
		if err := l.collect(); err != nil {
			return err
		}
		if gone { // and its last signals have now been handled
			break
		}
		if hit := l.spin(); hit {
			continue
		}
		err := sleeper.sleep()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			l.shutIfUnused()
			err = l.socket.SetReadDeadline(time.Time{})
		}
		gone = err != nil
	}
	return errPeerGone
}

// spin polls the mailbox, as any waiter would, and reports whether a signal came.
func (l *link) spin() bool {
	if l.t.NoSpin {
		return false
	}
	return l.spinner.Spin(func() bool { return false }, func() bool { return !l.inbox.isEmpty() }, nil)
}

// collect handles the signals that are there now, oldest first.
func (l *link) collect() (err error) {
	l.notices, err = l.inbox.take(l.notices[:0])
	if err != nil {
		return err
	}
	raceAcquire()
	for _, n := range slices.Backward(l.notices) {
		if err := l.handle(n); err != nil {
			return err
		}
	}
	return nil
}

func (l *link) handle(n notice) error {
	forbidden, last := signalOpen, signalDone
	if l.side == server {
		forbidden, last = signalDone, signalClose
	}
	if n.signals&forbidden != 0 {
		return corrupt("flags")
	}
	if n.signals&signalOpen != 0 {
		if err := l.open(n.index); err != nil {
			return err
		}
	}
	s := l.reservation.Find(n.index)
	if s == nil {
		return corrupt("slab number")
	}
	s.Owner().onSignals(n.signals)
	if n.signals&last != 0 {
		return l.vacate(s)
	}
	return nil
}

// tell posts signals for c's slab, and wakes the peer if it sleeps. A link that is shut
// says nothing more, so that the peer does not take its end for an orderly one. It
// needs c.Mu.
func (l *link) tell(c *conn, n signals) {
	if l.isShut() {
		return
	}
	raceRelease()
	var wake bool
	var err error
	c.touch(func() { wake, err = l.outbox.post(c.slab.Index(), n) })
	if err != nil {
		l.shut(err)
	} else if wake {
		_ = l.raw.Control(sendWakeUp)
	}
}
