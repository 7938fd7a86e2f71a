package rdmanet

import (
	"context"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// direction lets the Reads, or the Writes, take turns, and ends their waits at the deadline.
type direction struct {
	// turn holds a token during a call. Unlike a mutex, it can be waited for until a deadline.
	turn   chan struct{}
	period atomic.Pointer[period]

	mu       sync.Mutex
	deadline time.Time
	timer    *time.Timer
	closed   bool
}

// period lasts until a deadline passes or the direction is closed, which is then its cause.
type period struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func newPeriod() *period {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &period{ctx, cancel}
}

// These are the last periods of directions that are closed.
var readsClosed, writesClosed = endedPeriod(net.ErrClosed), endedPeriod(errWriteClosed)

func endedPeriod(cause error) *period {
	p := newPeriod()
	p.cancel(cause)
	return p
}

func (d *direction) init() {
	d.turn = make(chan struct{}, 1)
	d.period.Store(newPeriod())
}

// enter returns the context of a call, which then has its turn until leave.
func (d *direction) enter() (context.Context, error) {
	ctx := d.period.Load().ctx
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	select {
	case d.turn <- struct{}{}: // cheaper than the wait below
		return ctx, nil
	default:
	}
	select {
	case d.turn <- struct{}{}:
		return ctx, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (d *direction) leave() { <-d.turn }

func (d *direction) setDeadline(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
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
	if p := d.period.Load(); !t.IsZero() && left <= 0 {
		p.cancel(os.ErrDeadlineExceeded)
	} else if p.ctx.Err() != nil {
		d.period.Store(newPeriod())
	}
}

// expire may have been started for an earlier deadline.
func (d *direction) expire() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed || d.deadline.IsZero() {
		return
	}
	if left := time.Until(d.deadline); left > 0 {
		d.timer.Reset(left)
	} else {
		d.period.Load().cancel(os.ErrDeadlineExceeded)
	}
}

// close fails the calls for good, and takes the turn from the one that has it.
func (d *direction) close(last *period) {
	d.fail(last)
	d.turn <- struct{}{}
}

func (d *direction) fail(last *period) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	if d.timer != nil {
		d.timer.Stop()
	}
	d.period.Swap(last).cancel(context.Cause(last.ctx))
}
