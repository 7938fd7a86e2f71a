// Package workqueue runs work items on a fixed set of goroutines, and can wait
// for them: for all that was queued so far, or for one owner's alone.
//
// An item is embedded in the object that it works on, so queueing it allocates
// nothing and cannot fail for lack of room. An object that must outlive its work
// also embeds an [Owner], and is torn down like this:
//
//	obj.owner.Close()    // refuse new work, cancel what is queued
//	obj.owner.Flush(ctx) // wait for what is running
//	obj.destroy()        // no item can touch obj any more
package workqueue

import (
	"context"
	"runtime"
	"sync"

	"github.com/wv/wv/internal/list"
)

// Work is one item. It may be inserted again once it has started, also by its
// own Func, and never runs twice at once. After its first insert it belongs to
// that Queue, and must not be copied or changed.
type Work struct {
	// Func does the work, and must return. It must not close the queue, nor flush the queue or
	// its own owner, since each of those would wait for Func itself.
	Func func()

	// Guarded by Queue.mu. A queued item is in Queue.ready, or else parked until
	// the item that it may not overlap has finished.
	queued, running bool
	ticket          uint64 // position among all inserts
	owner           *Owner
	ready, owned    list.Node[Work]
}

// Queue starts items in the order of their insertion. Its methods are safe for
// concurrent use.
type Queue struct {
	workers sync.WaitGroup

	mu      sync.Mutex // also guards every Work and Owner; never held while Func runs
	ready   list.List[Work]
	all     tally
	tickets uint64
	wakeup  sync.Cond
	idle    int  // workers waiting on wakeup
	waking  bool // one of them has been signalled and has not run yet
	closed  bool
}

// New starts a queue with the given number of workers, or with one if that is
// less than one.
func New(workers int) *Queue {
	q := new(Queue)
	q.wakeup.L = &q.mu
	for range max(workers, 1) {
		q.workers.Go(q.work)
	}
	return q
}

// Insert queues w, and reports whether this call did so. It changes nothing and
// returns false if w is queued already, has no Func, or the queue is closed.
func (q *Queue) Insert(w *Work) bool { return q.insert(w, nil) }

// Cancel takes w off the queue, and reports whether it was there. It does not
// wait for w if w is running.
func (q *Queue) Cancel(w *Work) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !w.queued {
		return false
	}
	q.cancel(w)
	return true
}

// Flush waits until every item inserted before the call has finished or been
// cancelled. Later inserts don't prolong it. If ctx ends first, it returns
// ctx.Err().
func (q *Queue) Flush(ctx context.Context) error { return q.flush(ctx, &q.all) }

// Len returns the number of items that are queued or running.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.all.pending
}

// Close refuses further inserts, lets the queued items run, and returns when
// the workers have exited. It may be called more than once.
func (q *Queue) Close() {
	q.mu.Lock()
	q.closed = true
	q.wakeup.Broadcast()
	q.mu.Unlock()
	q.workers.Wait()
}

func (q *Queue) insert(w *Work, o *Owner) bool {
	q.mu.Lock()
	ok := q.admit(w, o)
	if ok {
		q.ready.PushBack(&w.ready, w)
		q.wake()
	}
	q.mu.Unlock()
	return ok
}

// admit counts w as queued, unless it must be refused.
func (q *Queue) admit(w *Work, o *Owner) bool {
	if q.closed || w.queued || w.Func == nil || o != nil && o.closed {
		return false
	}
	q.tickets++
	w.queued, w.ticket, w.owner = true, q.tickets, o
	q.all.pending++
	if o != nil {
		o.all.pending++
		o.queued.PushBack(&w.owned, w)
	}
	return true
}

// wake rouses one worker at a time. That one rouses the next before it runs an
// item, so slow items get a worker each while quick ones don't wake them all.
func (q *Queue) wake() {
	if q.idle > 0 && !q.waking && q.ready.Len() > 0 {
		q.waking = true
		q.wakeup.Signal()
	}
}

func (q *Queue) work() {
	q.mu.Lock()
	for !q.closed || q.all.pending > 0 {
		w := q.ready.Front()
		if w == nil {
			q.idle++
			q.wakeup.Wait()
			q.idle--
			q.waking = false
			continue
		}
		q.ready.Remove(&w.ready)
		if w.runnable() {
			q.run(w)
		}
	}
	q.mu.Unlock()
}

func (w *Work) runnable() bool {
	o := w.owner
	return !w.running && (o == nil || !o.running && o.queued.Front() == w)
}

// run calls w.Func, releasing q.mu meanwhile.
func (q *Queue) run(w *Work) {
	o, ticket := w.owner, w.ticket // Func may insert w again
	w.queued, w.running = false, true
	if o != nil {
		o.queued.Remove(&w.owned)
		o.running = true
	}
	q.wake()
	q.mu.Unlock()

	w.Func()

	// Stepping aside lets whoever has the lock take it several times in a row, which is
	// quicker than passing it between processors. An owner may be waiting to flush.
	if o != nil {
		q.mu.Lock()
	} else if !q.mu.TryLock() {
		runtime.Gosched()
		q.mu.Lock()
	}
	w.running = false
	if o != nil {
		o.running = false
	}
	q.unpark(w)
	q.retire(ticket, o)
}

func (q *Queue) cancel(w *Work) {
	w.queued = false
	q.ready.Remove(&w.ready)
	if w.owner != nil {
		w.owner.queued.Remove(&w.owned)
	}
	q.retire(w.ticket, w.owner)
	q.wake()
}

// retire accounts for an item that has finished or been cancelled.
func (q *Queue) retire(ticket uint64, o *Owner) {
	q.all.retire(ticket)
	if o != nil {
		o.all.retire(ticket)
		q.unpark(o.queued.Front())
	}
	if q.closed && q.all.pending == 0 {
		q.wakeup.Broadcast()
	}
}

// unpark makes w ready if it is parked and may run now. It goes first, because
// it had reached the front before.
func (q *Queue) unpark(w *Work) {
	if w != nil && w.queued && !w.ready.Linked() && w.runnable() {
		q.ready.PushFront(&w.ready, w)
	}
}
