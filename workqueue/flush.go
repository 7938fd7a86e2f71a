package workqueue

import (
	"context"
	"slices"
)

// tally counts the unfinished items of a queue or an owner.
type tally struct {
	pending  int
	flushers []*flusher
}

// flusher is one call of Flush.
type flusher struct {
	last uint64 // the newest ticket that it waits for
	left int
	done chan struct{}
}

func (t *tally) retire(ticket uint64) {
	t.pending--
	for _, f := range t.flushers {
		if ticket <= f.last {
			if f.left--; f.left == 0 {
				close(f.done)
			}
		}
	}
}

func (q *Queue) flush(ctx context.Context, t *tally) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.pending == 0 {
		return nil
	}
	f := &flusher{last: q.tickets, left: t.pending, done: make(chan struct{})}
	t.flushers = append(t.flushers, f)

	q.mu.Unlock()
	select {
	case <-f.done:
	case <-ctx.Done():
	}
	q.mu.Lock()

	t.flushers = slices.DeleteFunc(t.flushers, func(g *flusher) bool { return g == f })
	if f.left > 0 {
		return ctx.Err()
	}
	return nil
}
