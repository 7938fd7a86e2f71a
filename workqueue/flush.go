package workqueue

import (
	"context"
	"math"

	"github.com/wv/wv/internal/list"
)

// noTicket stands for the oldest ticket when nothing is unfinished. It is newer
// than every real one.
const noTicket = math.MaxUint64

// flusher is one call of Flush.
type flusher struct {
	last uint64 // the newest ticket that it waits for
	done chan struct{}
	node list.Node[flusher]
}

// flushers holds the waiting Flush calls of a queue or an owner, in the order of
// their arrival. None can finish before the one in front of it, so only the first
// is ever examined.
type flushers struct{ waiting list.List[flusher] }

// release ends the calls that wait only for tickets before oldest.
func (fs *flushers) release(oldest uint64) {
	for f := fs.waiting.Front(); f != nil && f.last < oldest; f = fs.waiting.Front() {
		fs.waiting.Remove(&f.node)
		close(f.done)
	}
}

// oldest returns the ticket of the oldest unfinished item, or noTicket.
func (q *Queue) oldest() uint64 {
	if t := q.unfinished.Front(); t != nil {
		return t.ticket
	}
	return noTicket
}

// oldest is like Queue.oldest for the owner's items, which start in order.
func (o *Owner) oldest() uint64 {
	if o.running != nil {
		return o.running.ticket
	}
	if w := o.queued.Front(); w != nil {
		return w.queued.ticket
	}
	return noTicket
}

// flush waits among fs until oldest has passed every ticket given out so far.
func (q *Queue) flush(ctx context.Context, fs *flushers, oldest func() uint64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if oldest() == noTicket {
		return nil
	}
	f := &flusher{last: q.tickets, done: make(chan struct{})}
	fs.waiting.PushBack(&f.node, f)

	q.mu.Unlock()
	select {
	case <-f.done:
	case <-ctx.Done():
	}
	q.mu.Lock()

	if !f.node.Linked() {
		return nil
	}
	fs.waiting.Remove(&f.node)
	return ctx.Err()
}
