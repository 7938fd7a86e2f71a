package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/wv/wv/internal/alarm"
)

// changer is the part of a [resumer] that goes from one wire to the next. Whoever finds that a wire must go
// only stops using it. The link's goroutine then closes it, and begins the one that the session has brought.
type changer struct {
	session Session
	stirred chan struct{}

	first    Wire // until Watch has it
	next     Wire // to follow the current one
	nextPath Path
	calls    int       // to a wire, that may have released the lock
	changed  sync.Cond // calls has fallen, or there is a next wire, or the link has ended

	// move ends when a move to a better path is done, or has taken too long. It is nil before the first.
	move    context.Context
	endMove context.CancelFunc

	// Only time without a wire uses the patience up, and hearing the peer on a new one restores it.
	patience time.Duration
	downAt   time.Time // zero while there is a wire
	deadline alarm.Alarm

	damagedAt    uint64    // the position of the last frame that has come damaged
	damagedSince time.Time // when it first did

	reach Reach
	err   error // the first failure to release a wire
}

func newResumer(l *link, first Wire, session Session) *resumer {
	r := &resumer{l: l, log: log{account: l.account}}
	r.session, r.stirred, r.first, r.patience = session, make(chan struct{}, 1), first, math.MaxInt64
	r.changed.L, r.deadline.Ring = &l.mu, r.giveUp
	r.use(first)
	return r
}

// use comes before the link adapts to w.
func (r *resumer) use(w Wire) {
	r.current = current{inner: w, resets: w.Traits().Resets}
	r.l.heardAt = r.l.t.now()
	if !r.downAt.IsZero() {
		r.patience, r.downAt = r.patience-time.Since(r.downAt), time.Time{}
		r.deadline.Stop()
	}
}

// isDown, isMoving and stir take a nil r for a link that cannot change its wire.
func (r *resumer) isDown() bool { return r != nil && r.inner == nil && r.next == nil }

// isMoving reports whether a new wire is about to come, or has yet to repeat what the old one had.
func (r *resumer) isMoving() bool {
	return r != nil && (r.session.Moving() || r.next != nil || r.inner != nil && !r.caughtUp)
}

func (r *resumer) stir() {
	if r != nil {
		select {
		case r.stirred <- struct{}{}:
		default:
		}
	}
}

// fatal takes an error of the wire, and returns it if that ends the link.
func (r *resumer) fatal(err error) error {
	if _, leaves := r.inner.(Leaver); leaves && r.heard && !errors.Is(err, ErrLeft) {
		return err
	}
	r.drop(err)
	return nil
}

// damaged is fatal for a frame that fails its check. One that does so on every wire is no accident.
func (r *resumer) damaged(err error) error {
	if r.damagedSince.IsZero() || r.damagedAt != r.l.taken {
		r.damagedAt, r.damagedSince = r.l.taken, time.Now()
	} else if time.Since(r.damagedSince) >= r.session.Patience(err, 0) {
		return err
	}
	return r.fatal(err)
}

// drop gives the wire up, unless that is done.
func (r *resumer) drop(cause error) {
	l := r.l
	if r.inner == nil || !l.alive() {
		return
	}
	l.lost = cause
	if !r.draining && r.session.Moving() { // The peer may only have been the first to move.
		r.beginMove()
	}
	r.stopUsing()
	r.downAt, r.patience = time.Now(), min(r.patience, r.session.Patience(cause, l.t.now()-l.heardAt))
	r.deadline.Set(r.patience)
	r.stir()
	if l.retiring {
		l.reviewRetirement()
	}
}

// stopUsing leaves no frame safe that is not acknowledged, until the next wire has caught up.
func (r *resumer) stopUsing() {
	l := r.l
	if r.inner == nil {
		return
	}
	r.inner, r.room = nil, nil
	if r.unwatch != nil {
		r.unwatch()
	}
	l.traits.Resets, l.safe = true, l.acked
	l.touch()
}

// maxMoveTime bounds the waits for a move to a better path. It is less than it takes for a link to count as mute.
const maxMoveTime = 250 * time.Millisecond

func (r *resumer) beginMove() {
	r.finishMove()
	r.move, r.endMove = context.WithTimeout(r.l.watched, maxMoveTime)
}

func (r *resumer) finishMove() {
	if r.endMove != nil {
		r.endMove()
	}
}

// drain leaves a wire that works without dropping what has left on it. Those transfers have succeeded, so their
// process may exit, and could not send them again. Neither side puts any more frames. The client ends its
// output, the server closes the wire once it has read that far, and the client reads up to that close.
//
// It releases the lock meanwhile.
func (r *resumer) drain() {
	l := r.l
	isClient := l.listener == nil
	if r.inner == nil || r.next != nil || l.mute || isClient && l.traits.CloseWrite == nil {
		return
	}
	r.draining = true
	r.beginMove()
	if isClient {
		r.endOutput()
	}
	closed, over := r.unwatched, r.move.Done()
	l.mu.Unlock()
	defer l.mu.Lock()
	select {
	case <-closed:
	case <-over:
	}
}

// endOutput waits for a flush that is under way, and releases the lock meanwhile.
func (r *resumer) endOutput() {
	for r.inner != nil && r.flushing {
		r.changed.Wait()
	}
	if r.inner != nil {
		r.outputEnded = true
		r.l.traits.CloseWrite()
	}
}

// awaitMove reports whether a move to a better path has kept frames from leaving, and returns when that is over. It
// takes a nil r, and may release the lock meanwhile.
func (r *resumer) awaitMove() (waited bool) {
	if r == nil || r.move == nil || r.move.Err() != nil {
		return false
	}
	over := r.move.Done()
	r.l.mu.Unlock()
	defer r.l.mu.Lock()
	<-over
	return true
}

// giveUp takes the lock. The alarm may be that of an earlier failure.
func (r *resumer) giveUp() {
	l := r.l
	l.mu.Lock()
	defer l.mu.Unlock()
	if waited := time.Since(r.downAt); r.isDown() && waited >= r.patience {
		l.fail(fmt.Errorf("no wire has come in %v since the last one failed: %w", waited.Round(100*time.Millisecond), l.lost))
	}
}

// Watch runs the session, and watches each wire in turn and closes it.
func (r *resumer) Watch(ctx context.Context, ready func()) {
	l := r.l
	var session sync.WaitGroup
	defer session.Wait()
	defer r.deadline.Stop()
	stop := context.AfterFunc(ctx, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		r.changed.Broadcast()
	})
	defer stop()

	l.mu.Lock()
	defer l.mu.Unlock()
	w := r.first
	r.first = nil
	session.Go(func() { r.session.Run(ctx, (*Switch)(r)) })
	for ; w != nil; w = r.awaitWire() {
		watched, unwatch := context.WithCancel(ctx)
		r.unwatch, r.unwatched = unwatch, watched.Done()
		if r.inner != nil {
			l.mu.Unlock()
			w.Watch(watched, ready)
			l.mu.Lock()
		}
		unwatch()
		r.release(w)
	}
}

// returned follows a call that is counted in r.calls.
func (r *resumer) returned() {
	r.calls--
	if r.inner == nil || r.draining {
		r.changed.Broadcast()
	}
}

// release closes a wire that is no longer watched. It releases the lock meanwhile.
func (r *resumer) release(w Wire) {
	l := r.l
	r.inner, r.room = nil, nil
	for r.calls > 0 {
		r.changed.Wait()
	}
	l.detach()
	last := !l.alive()
	if leaver, ok := w.(Leaver); ok && !last {
		r.salvage(leaver)
	}
	l.mu.Unlock()
	reach, err := w.Close()
	l.mu.Lock()
	r.err = cmp.Or(r.err, err)
	if r.heard { // Otherwise it has carried none of the link's frames.
		r.reach.Most = r.position(reach.Most)
	}
	if last && r.holdsFrames {
		r.reach.Least = r.position(reach.Least)
	}
}

// awaitWire returns the next wire, or nil once the link has ended. One that has come too late is only to be closed.
func (r *resumer) awaitWire() Wire {
	l := r.l
	for r.next == nil && l.alive() {
		r.changed.Wait()
	}
	w := r.next
	r.next = nil
	if !l.alive() {
		r.current = current{}
		return w
	}
	r.use(w)
	l.adapt(w.Traits())
	l.attach(w)
	l.notePath(r.nextPath)
	l.consumed, l.quietSince, l.polled = l.taken, 0, false
	l.answers()
	l.touch() // This wire may be silent too.
	l.kick()
	return w
}

// Close follows Watch, which has closed the wires.
func (r *resumer) Close() (Reach, error) {
	r.l.mu.Lock()
	defer r.l.mu.Unlock()
	r.log.reset(0)
	return r.reach, r.err
}
