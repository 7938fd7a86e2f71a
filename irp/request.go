// Package irp provides the asynchronous request, named after the I/O request
// packet of Windows drivers. A request completes exactly once.
//
// The caller of an operation holds a [*Request], and waits for it, cancels it or
// registers a callback. The code that performs the operation holds the [Packet]
// around it, and completes that.
package irp

import (
	"context"
	"errors"
	"sync/atomic"
)

// ErrPending is what [Request.Err] returns until the request is complete.
var ErrPending = errors.New("request is pending")

// Request is an operation that has been started. Its methods are safe for
// concurrent use. Requests come from [Packet.Start].
type Request struct {
	seq      *Sequence
	canceler Canceler

	complete atomic.Bool // once set, n and err don't change
	seen     atomic.Bool // a caller has been given err
	n        int
	err      error

	// Guarded by seq.mu.
	done     chan struct{} // made on demand; closed on completion
	waiter   chan struct{} // lent by seq to the first Wait; gets one token
	callback func(error)
	more     []func(error) // callbacks after the first
}

// Err returns the result, or [ErrPending].
func (r *Request) Err() error {
	if !r.complete.Load() {
		return ErrPending
	}
	return r.result()
}

func (r *Request) result() error {
	if r.err != nil {
		r.seen.Store(true)
	}
	return r.err
}

// N returns the number of bytes that the request moved, or 0 while it is pending.
func (r *Request) N() int {
	if !r.complete.Load() {
		return 0
	}
	return r.n
}

// Done returns a channel that is closed when the request is complete.
func (r *Request) Done() <-chan struct{} {
	r.seq.mu.Lock()
	defer r.seq.mu.Unlock()
	if r.done == nil {
		r.done = make(chan struct{})
		if r.complete.Load() {
			close(r.done)
		}
	}
	return r.done
}

// Cancel asks for the request to complete with [context.Canceled]. It may still
// succeed, and its buffer is in use until it is complete. Cancelling a complete
// request does nothing.
func (r *Request) Cancel() { r.cancel(context.Canceled) }

func (r *Request) cancel(cause error) {
	if !r.complete.Load() && r.canceler != nil {
		r.canceler.Cancel(cause)
	}
}

// Wait returns the result, and never before the request is complete. If ctx ends
// first, it cancels the request with ctx.Err(); should completion win that race,
// the result is the real one.
func (r *Request) Wait(ctx context.Context) error {
	if p, ok := r.canceler.(Poller); ok && !r.complete.Load() {
		p.Poll(r)
	}
	if r.complete.Load() {
		return r.result()
	}
	var signal <-chan struct{}
	if waiter := r.seq.lend(r); waiter != nil {
		defer r.seq.takeBack(waiter)
		signal = waiter
	} else {
		signal = r.Done()
	}
	if ended := ctx.Done(); ended != nil {
		select {
		case <-signal:
			return r.result()
		case <-ended:
			r.cancel(ctx.Err())
		}
	}
	<-signal
	return r.result()
}

// OnComplete has f called once with the result, on a goroutine of the request's
// [Sequence] and never on the caller's, even if the request is complete already.
// A request may have several callbacks.
func (r *Request) OnComplete(f func(err error)) {
	r.seq.mu.Lock()
	defer r.seq.mu.Unlock()
	switch {
	case f == nil:
	case r.complete.Load():
		r.seq.schedule(f, r)
	case r.callback == nil:
		r.callback = f
	default:
		r.more = append(r.more, f)
	}
}

// WaitAll returns when all the requests are complete, with the error of the
// first in the list that failed. If ctx ends, it cancels those still pending.
func WaitAll(ctx context.Context, reqs ...*Request) error {
	var first error
	for _, r := range reqs {
		if err := r.Wait(ctx); first == nil {
			first = err
		}
	}
	return first
}
