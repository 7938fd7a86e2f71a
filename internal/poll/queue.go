package poll

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/internal/fifo"
)

// Queue holds what several connections have produced, for goroutines that wait for any of them.
type Queue[T any] struct {
	source Source // of recent
	recent recent
	ready  atomic.Bool // a Wait would return
	wake   chan struct{}

	mu     sync.Mutex // no other lock but a source's is taken with it held; also guards part of recent
	values fifo.Queue[T]
	closed bool
}

// NewQueue returns an empty queue.
func NewQueue[T any]() *Queue[T] {
	q := &Queue[T]{wake: make(chan struct{}, 1)}
	q.source.Poller, q.recent.keeper, q.recent.noting = &q.recent, &q.source, &q.mu
	return q
}

// Expect notes that a value will come from s, which may be nil. It reports false if the queue is closed.
func (q *Queue[T]) Expect(s *Source) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.recent.note(s)
	return !q.closed
}

// Feed counts in a value that the queue's waiters await from s, or with -1 counts it out. It may be
// called with locks held. If s may have been polled before, a call of TakeBack follows the first.
func (q *Queue[T]) Feed(s *Source, delta int) {
	if s != nil {
		s.feed(&q.source, delta)
	}
}

// TakeBack rests s if some other waiter has left it unread. The caller holds no lock.
func (q *Queue[T]) TakeBack(s *Source) {
	if s != nil && s.keeper.Load() != &q.source {
		s.Rest()
	}
}

// Push adds a value, which has come from s unless that is nil. It never blocks, and also
// works after Close.
func (q *Queue[T]) Push(v T, s *Source) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.PushLocked(v, s)
}

// Lock lets the queue's user keep counts under its lock, which spares each value a second one.
func (q *Queue[T]) Lock() { q.mu.Lock() }

// Unlock follows Lock.
func (q *Queue[T]) Unlock() { q.mu.Unlock() }

// PushLocked is Push between Lock and Unlock.
func (q *Queue[T]) PushLocked(v T, s *Source) {
	q.recent.note(s)
	q.values.Push(v)
	if q.values.Len() == 1 {
		q.signal()
	}
}

// LenLocked returns the number of values, between Lock and Unlock.
func (q *Queue[T]) LenLocked() int { return q.values.Len() }

// Close makes Wait fail whenever the queue is empty.
func (q *Queue[T]) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.signal()
}

// signal needs q.mu.
func (q *Queue[T]) signal() {
	if !q.ready.Load() {
		q.ready.Store(true)
	}
	if q.source.sleepers.Load() > 0 {
		select {
		case q.wake <- struct{}{}:
		default:
		}
	}
}

// Wait fills the start of out, which is not empty, with at least one value. It fails with
// ctx's error or [net.ErrClosed] only if there is none.
func (q *Queue[T]) Wait(ctx context.Context, out []T) (int, error) {
	for {
		if q.ready.Load() {
			if n, closed := q.take(out); n > 0 {
				return n, nil
			} else if closed {
				return 0, net.ErrClosed
			}
		}
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		hit := false
		if alone := q.source.sleepers.Load() == 0; alone && q.recent.few() {
			hit = q.source.Spin(ctx, q.ready.Load)
			q.recent.restAwaited()
		}
		if !hit {
			q.sleep(ctx)
		}
	}
}

func (q *Queue[T]) take(out []T) (n int, closed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for ; n < len(out) && q.values.Len() > 0; n++ {
		out[n] = q.values.Pop()
	}
	if q.values.Len() > 0 || q.closed {
		q.signal() // for the next sleeper
	} else {
		q.ready.Store(false)
	}
	return n, q.closed
}

func (q *Queue[T]) sleep(ctx context.Context) {
	q.source.Sleep(1)
	defer q.source.Sleep(-1)
	q.source.Rest()
	if !q.ready.Load() {
		select {
		case <-q.wake:
		case <-ctx.Done():
		}
	}
}
