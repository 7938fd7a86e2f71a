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
	"sync"

	"github.com/wv/wv/internal/list"
)

// Work is one item. It may be inserted again once it has started, also by its
// own Func, and never runs twice at once. After its first insert it belongs to
// that Queue, and must not be copied or changed.
type Work struct {
	// Func does the work. It must not close the queue, nor flush the queue or its own
	// owner, since each of those would wait for Func itself. If it calls
	// [runtime.Goexit], the item counts as finished and its worker is replaced. A
	// panic on a worker ends the program.
	Func func()

	// Guarded by Queue.mu. A queued item is in Queue.ready, or else parked until
	// the item that it may not overlap has finished.
	queued, running *turn // each is nil or points into turns
	turns           [2]turn
	ready, owned    list.Node[Work]
}

// turn is one insert of an item, until that has run or been cancelled. An item has
// two, because it can be queued while it runs.
type turn struct {
	ticket uint64 // position among all inserts
	owner  *Owner
	node   list.Node[turn]
}

// Queue starts items in the order of their insertion. Its methods are safe for
// concurrent use.
type Queue struct {
	workers sync.WaitGroup

	mu         sync.Mutex // also guards every Work and Owner; never held while Func runs
	ready      list.List[Work]
	unfinished list.List[turn] // queued or running, in the order of their tickets
	flushers   flushers
	tickets    uint64
	wakeup     sync.Cond
	idle       int  // workers waiting on wakeup
	waking     bool // one of them has been signalled and has not run yet
	closed     bool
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
	if w.queued == nil {
		return false
	}
	q.cancel(w)
	return true
}

// Flush waits until every item inserted before the call has finished or been
// cancelled. Later inserts don't prolong it. If ctx ends first, it returns
// ctx.Err().
func (q *Queue) Flush(ctx context.Context) error { return q.flush(ctx, &q.flushers, q.oldest) }

// Len returns the number of items that are queued or running.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.unfinished.Len()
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
	if q.closed || w.queued != nil || w.Func == nil {
		return false
	}
	if o != nil {
		if entered := o.enter(); !entered {
			return false
		}
	}
	t := &w.turns[0]
	if t == w.running {
		t = &w.turns[1]
	}
	q.tickets++
	t.ticket, t.owner = q.tickets, o
	w.queued = t
	q.unfinished.PushBack(&t.node, t)
	if o != nil {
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

// work is a worker. It runs items until the queue is closed and empty.
func (q *Queue) work() {
	var current *Work
	q.mu.Lock()
	defer q.mu.Unlock()
	defer func() {
		if current == nil {
			return
		}
		// A panic must not finish the item, or a Flush could report success and the
		// program exit normally before the panic is printed.
		cause := recover()
		if cause != nil {
			panic(cause)
		}
		// The item called Goexit. This worker still counts in q.workers, so Close waits
		// for its replacement too.
		q.finish(current)
		q.workers.Go(q.work)
	}()

	for !q.closed || q.unfinished.Len() > 0 {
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
			current = w
			q.start(w)
			q.call(w)
			q.finish(w)
			current = nil
		}
	}
}

// runnable reports whether the queued item w may start now.
func (w *Work) runnable() bool {
	o := w.queued.owner
	return w.running == nil && (o == nil || o.running == nil && o.queued.Front() == w)
}

// start turns w from queued to running.
func (q *Queue) start(w *Work) {
	w.queued, w.running = nil, w.queued
	if o := w.running.owner; o != nil {
		o.queued.Remove(&w.owned)
		o.running = w.running
	}
	q.wake()
}

// call runs w.Func without q.mu, and takes the lock again however Func ends.
func (q *Queue) call(w *Work) {
	q.mu.Unlock()
	defer q.mu.Lock()
	w.Func()
}

// finish ends the run that start began.
func (q *Queue) finish(w *Work) {
	t := w.running
	w.running = nil
	if t.owner != nil {
		t.owner.running = nil
	}
	q.unpark(w)
	q.retire(t)
}

func (q *Queue) cancel(w *Work) {
	t := w.queued
	w.queued = nil
	q.ready.Remove(&w.ready)
	if t.owner != nil {
		t.owner.queued.Remove(&w.owned)
	}
	q.retire(t)
	q.wake()
}

// retire accounts for an item that has finished or been cancelled.
func (q *Queue) retire(t *turn) {
	q.unfinished.Remove(&t.node)
	q.flushers.release(q.oldest())
	if o := t.owner; o != nil {
		o.flushers.release(o.oldest())
		q.unpark(o.queued.Front())
		o.unfinished.Add(-1)
	}
	if q.closed && q.unfinished.Len() == 0 {
		q.wakeup.Broadcast()
	}
}

// unpark makes w ready if it is parked and may run now. It goes first, because
// it had reached the front before.
func (q *Queue) unpark(w *Work) {
	if w != nil && w.queued != nil && !w.ready.Linked() && w.runnable() {
		q.ready.PushFront(&w.ready, w)
	}
}
