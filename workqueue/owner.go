package workqueue

import (
	"context"
	"sync/atomic"

	"github.com/wv/wv/internal/list"
)

// Owner is one object's handle on a queue. Its items run in the order of their
// insertion and never at once. No method's cost depends on other owners' work.
// An Owner must not be copied after its first use.
type Owner struct {
	// Queue runs the owner's items. Set it before the first use.
	Queue *Queue

	// These two let an owner with no work be torn down without Queue.mu. An insert counts
	// itself before it looks at closed, and Close does the reverse, so one sees the other.
	unfinished atomic.Int32
	closed     atomic.Bool

	// Guarded by Queue.mu.
	queued   list.List[Work]
	running  *turn
	flushers flushers
}

// enter counts an insert in, unless the owner is closed.
func (o *Owner) enter() bool {
	o.unfinished.Add(1)
	if o.closed.Load() {
		o.unfinished.Add(-1)
		return false
	}
	return true
}

// Insert is [Queue.Insert] for an item of this owner. It also returns false once
// the owner is closed.
func (o *Owner) Insert(w *Work) bool { return o.Queue.insert(w, o) }

// Run is like Insert, but runs w on the calling goroutine, where it counts as
// the owner's running work. If the owner has earlier work, w is queued behind
// that instead.
//
// If w.Func panics or calls [runtime.Goexit] on the calling goroutine, w counts as
// finished and the caller unwinds. The owner and the queue stay usable.
func (o *Owner) Run(w *Work) bool {
	q := o.Queue
	q.mu.Lock()
	defer q.mu.Unlock()
	admitted := q.admit(w, o)
	if !admitted {
		return false
	}
	defer q.wake()
	if !w.runnable() {
		q.ready.PushBack(&w.ready, w)
		return true
	}
	q.start(w)
	defer q.finish(w)
	q.call(w)
	return true
}

// Close refuses the owner's further inserts and cancels its queued items. It
// does not wait for the one that may be running: Flush does.
func (o *Owner) Close() {
	o.closed.Store(true)
	if o.unfinished.Load() == 0 {
		return
	}
	o.Queue.mu.Lock()
	defer o.Queue.mu.Unlock()
	for o.queued.Len() > 0 {
		o.Queue.cancel(o.queued.Front())
	}
}

// Flush is [Queue.Flush] for this owner's items alone. After Close it needs no
// idle worker.
func (o *Owner) Flush(ctx context.Context) error {
	if o.unfinished.Load() == 0 {
		return nil
	}
	return o.Queue.flush(ctx, &o.flushers, o.oldest)
}
