package rdmanet

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/wv/wv/endpoint/rdmanet/internal/inbox"
)

// direction lets the Reads, or the Writes, take turns, and ends their waits at the deadline.
type direction struct {
	mu     sync.Mutex
	busy   bool  // a call has the turn
	closed error // what calls fail with from now on
	// period lasts until a deadline passes or the direction is closed, which is then its cause.
	period    context.Context
	endPeriod context.CancelCauseFunc
	changed   sync.Cond // the turn is free, or the period has ended

	inbox    *inbox.Inbox // in which the calls sleep, or nil
	deadline time.Time
	timer    *time.Timer
}

func (d *direction) init(in *inbox.Inbox) {
	d.changed.L, d.inbox = &d.mu, in
	d.period, d.endPeriod = context.WithCancelCause(context.Background())
}

// enter returns the context of a call, which then has its turn until leave.
func (d *direction) enter() (context.Context, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ctx := d.period
	for d.busy && ctx.Err() == nil {
		d.changed.Wait()
	}
	switch {
	case d.closed != nil:
		return nil, d.closed
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	}
	d.busy = true
	return ctx, nil
}

func (d *direction) leave() {
	d.mu.Lock()
	d.busy = false
	d.mu.Unlock()
	d.changed.Signal()
}

// interrupt ends the period. It needs d.mu.
func (d *direction) interrupt(cause error) {
	d.endPeriod(cause)
	d.changed.Broadcast()
	if d.inbox != nil {
		d.inbox.Wake()
	}
}

func (d *direction) setDeadline(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed != nil {
		return
	}
	d.deadline = t
	var left time.Duration
	if !t.IsZero() {
		left = time.Until(t)
	}
	switch {
	case left > 0 && d.timer == nil:
		d.timer = time.AfterFunc(left, d.expire)
	case left > 0:
		d.timer.Reset(left)
	case d.timer != nil:
		d.timer.Stop()
	}
	if !t.IsZero() && left <= 0 {
		d.interrupt(os.ErrDeadlineExceeded)
	} else if d.period.Err() != nil {
		d.period, d.endPeriod = context.WithCancelCause(context.Background())
	}
}

// expire may have been started for an earlier deadline.
func (d *direction) expire() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed != nil || d.deadline.IsZero() {
		return
	}
	if left := time.Until(d.deadline); left > 0 {
		d.timer.Reset(left)
	} else {
		d.interrupt(os.ErrDeadlineExceeded)
	}
}

// close fails the calls for good, and takes the turn from the one that has it.
func (d *direction) close(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = cause
	if d.timer != nil {
		d.timer.Stop()
	}
	d.interrupt(cause)
	for d.busy {
		d.changed.Wait()
	}
	d.busy = true
}
