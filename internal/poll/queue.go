package poll

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/internal/fifo"
)

// maxSources is how many connections a queue's waiter polls in turn. It leaves more than
// that to their background goroutines.
const maxSources = 4

type sources [maxSources]*Source

// Queue holds what several connections have produced, for goroutines that wait for any of them.
type Queue[T any] struct {
	spinner  Spinner
	ready    atomic.Bool // a Wait would return
	sleepers atomic.Int32
	wake     chan struct{}

	mu      sync.Mutex // no other lock is taken with it held
	values  fifo.Queue[T]
	closed  bool
	recent  sources // newest first
	crowded bool    // one has dropped out of recent since the last Wait
	leased  sources // what the last waiter polled
}

// NewQueue returns an empty queue.
func NewQueue[T any]() *Queue[T] { return &Queue[T]{wake: make(chan struct{}, 1)} }

// Expect notes that a value will come from s, which may be nil. It reports false if the queue is closed.
func (q *Queue[T]) Expect(s *Source) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.note(s)
	return !q.closed
}

func (q *Queue[T]) note(s *Source) {
	if s != nil && !slices.Contains(q.recent[:], s) {
		q.crowded = q.crowded || q.recent[maxSources-1] != nil
		copy(q.recent[1:], q.recent[:])
		q.recent[0] = s
	}
}

// Push adds a value, which has come from s unless that is nil. It never blocks, and also
// works after Close.
func (q *Queue[T]) Push(v T, s *Source) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.note(s)
	q.values.Push(v)
	if q.values.Len() == 1 {
		q.signal()
	}
}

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
	if q.sleepers.Load() > 0 {
		select {
		case q.wake <- struct{}{}:
			Woke()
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
		if hit := q.spin(ctx); !hit {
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

// spin reports whether polling has made the queue ready. If not, every source is resting.
func (q *Queue[T]) spin(ctx context.Context) bool {
	q.mu.Lock()
	now, before := q.recent, q.leased
	if q.crowded {
		now, q.crowded = sources{}, false
	}
	q.leased = now
	q.mu.Unlock()
	for _, s := range before {
		if s != nil && !slices.Contains(now[:], s) {
			s.Rest()
		}
	}
	if now[0] == nil {
		return false
	}
	polled := false
	hit := q.spinner.Spin(func() (progress bool) {
		polled = true
		for i := 0; i < maxSources && now[i] != nil; i++ {
			progress = now[i].Poller.Poll() || progress
		}
		return progress
	}, q.ready.Load, ctx.Done())
	for i := 0; i < maxSources && now[i] != nil; i++ {
		if polled {
			now[i].leave(func() bool { return hit && q.sleepers.Load() == 0 && now[i].sleepers.Load() == 0 })
		} else {
			now[i].Rest()
		}
	}
	return hit
}

func (q *Queue[T]) sleep(ctx context.Context) {
	q.sleepers.Add(1)
	defer q.sleepers.Add(-1)
	if !q.ready.Load() {
		select {
		case <-q.wake:
		case <-ctx.Done():
		}
	}
}
