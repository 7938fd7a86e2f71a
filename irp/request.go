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

	"github.com/wv/wv/internal/poll"
)

// ErrPending is what [Request.Err] returns until the request is complete.
var ErrPending = errors.New("request is pending")

// Request is an operation that has been started. Its methods are safe for
// concurrent use. Requests come from [Packet.Start].
type Request struct {
	// It is small because each transfer allocates one, which decides how often the collector runs.
	seq      *Sequence
	canceler Canceler
	state    atomic.Int64 // the flags below, and above them the number of bytes
	rare     *observers   // guarded by seq.mu
}

// The flags of a request's state. Most requests go straight from none to complete, which takes no lock.
const (
	complete = 1 << iota // its result does not change any more
	failed               // the error is with its observers
	seen                 // a caller has been given that
	observed             // it completes only under seq.mu
	flagBits = iota
)

func (r *Request) has(flag int64) bool { return r.state.Load()&flag != 0 }

func (r *Request) isComplete() bool { return r.has(complete) }

// lock takes seq.mu, after which the request cannot complete until that is released.
func (r *Request) lock() {
	r.seq.mu.Lock()
	if !r.has(observed | complete) {
		r.state.Or(observed)
	}
}

// observers are those who wait for a request that is not complete at once.
type observers struct {
	err       error
	asleep    *poll.Source  // among whose sleepers the request is counted
	waiter    chan struct{} // gets one token, if waiting is set
	waiting   bool
	lent      bool          // by the sequence, to a request that has no other observer
	done      chan struct{} // closed on completion
	callback  func(error)
	callbacks []func(error) // after the first
	port      *Port
	tag       uint64
	fed       *poll.Source // that knows of the port
}

func (r *Request) observers() *observers {
	if r.rare == nil {
		r.rare = new(observers)
	}
	r.rare.lent = false
	return r.rare
}

// source returns the connection on which a waiter can make the request's progress, or nil.
func (r *Request) source() *poll.Source {
	if polled, ok := r.canceler.(interface{ Source() *poll.Source }); ok {
		return polled.Source()
	}
	return nil
}

// observe calls add with seq.mu held, for an observer that does not poll.
func (r *Request) observe(add func()) {
	source := r.source()
	r.lock()
	add()
	first := source != nil && !r.isComplete() && r.rare != nil && r.rare.asleep == nil
	if first {
		r.rare.asleep = source
		source.Sleep(1)
	}
	r.seq.mu.Unlock()
	if first {
		source.HandBack()
	}
}

// Err returns the result, or [ErrPending].
func (r *Request) Err() error {
	if !r.isComplete() {
		return ErrPending
	}
	return r.result()
}

func (r *Request) result() error {
	if !r.has(failed) {
		return nil
	}
	r.seq.mu.Lock()
	defer r.seq.mu.Unlock()
	r.state.Or(seen)
	return r.failure()
}

// failure is result for one who does not pass it on to a caller. It needs seq.mu.
func (r *Request) failure() error {
	if r.rare == nil {
		return nil
	}
	return r.rare.err
}

// N returns the number of bytes that the request moved, or 0 while it is pending.
func (r *Request) N() int { return int(r.state.Load() >> flagBits) }

// Done returns a channel that is closed when the request is complete.
func (r *Request) Done() (done <-chan struct{}) {
	r.observe(func() { done = r.doneChannel() })
	return done
}

func (r *Request) doneChannel() chan struct{} {
	o := r.observers()
	if o.done == nil {
		o.done = make(chan struct{})
		if r.isComplete() {
			close(o.done)
		}
	}
	return o.done
}

// Cancel asks for the request to complete with [context.Canceled]. It may still
// succeed, and its buffer is in use until it is complete. Cancelling a complete
// request does nothing.
func (r *Request) Cancel() { r.cancel(context.Canceled) }

func (r *Request) cancel(cause error) {
	if !r.isComplete() && r.canceler != nil {
		r.canceler.Cancel(cause)
	}
}

// Wait returns the result, and never before the request is complete. If ctx ends
// first, it cancels the request with ctx.Err(); should completion win that race,
// the result is the real one.
func (r *Request) Wait(ctx context.Context) error {
	if !r.isComplete() {
		if done := r.await(ctx); !done {
			r.cancel(ctx.Err())
			r.await(context.Background())
		}
	}
	return r.result()
}

// Await is like Wait, but cancels nothing. If ctx ends first it returns ctx.Err(), and the
// request is still pending: its buffer is in use, and it can be waited for again.
func (r *Request) Await(ctx context.Context) error {
	if !r.isComplete() {
		if done := r.await(ctx); !done {
			return ctx.Err()
		}
	}
	return r.result()
}

// await reports whether the request has completed before ctx has ended. It asks for the context's channel only
// in order to sleep, since that is made on demand.
func (r *Request) await(ctx context.Context) bool {
	if source := r.source(); source != nil {
		if hit := source.Spin(ctx, r.isComplete); hit {
			return true
		}
	}
	var signal chan struct{}
	var own *observers
	r.observe(func() {
		switch {
		case r.isComplete():
		case r.rare != nil && r.rare.waiting:
			signal = r.doneChannel()
		default:
			own = r.seq.lend(r)
			signal = own.waiter
		}
	})
	if signal == nil {
		return true
	}
	if own != nil {
		defer r.seq.takeBack(r, own)
	}
	cancel := ctx.Done()
	if cancel == nil {
		<-signal
		return true
	}
	select {
	case <-signal:
		return true
	case <-cancel:
		return r.isComplete()
	}
}

// OnComplete has f called once with the result, on a goroutine of the request's
// [Sequence] and never on the caller's, even if the request is complete already.
// A request may have several callbacks.
func (r *Request) OnComplete(f func(err error)) {
	r.observe(func() {
		switch {
		case f == nil:
		case r.isComplete():
			r.seq.schedule(f, r)
		default:
			r.observers().addCallback(f)
		}
	})
}

func (o *observers) addCallback(f func(error)) {
	if o.callback == nil {
		o.callback = f
	} else {
		o.callbacks = append(o.callbacks, f)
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
