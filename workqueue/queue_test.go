package workqueue_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/workqueue"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// withQueue runs f in a bubble, where a wait that cannot end fails the test.
func withQueue(t *testing.T, workers int, f func(t *testing.T, q *workqueue.Queue)) {
	synctest.Test(t, func(t *testing.T) {
		q := workqueue.New(workers)
		defer q.Close()
		f(t, q)
	})
}

// stuck returns an item that runs until release is called.
func stuck() (w *workqueue.Work, release func()) {
	gate := make(chan struct{})
	return &workqueue.Work{Func: func() { <-gate }}, sync.OnceFunc(func() { close(gate) })
}

// background runs f, and returns a function that reports whether it can finish.
func background(f func()) (finished func() bool) {
	var done atomic.Bool
	go func() { f(); done.Store(true) }()
	synctest.Wait()
	return func() bool { synctest.Wait(); return done.Load() }
}

func TestItemsStartInOrderAcrossOwners(t *testing.T) {
	withQueue(t, 1, func(t *testing.T, q *workqueue.Queue) {
		owners := []workqueue.Owner{{Queue: q}, {Queue: q}}
		var order []int
		for i, o := range []int{0, 0, 1, 0, 1, 1} {
			require.True(t, owners[o].Insert(&workqueue.Work{Func: func() { order = append(order, i) }}))
		}
		require.NoError(t, q.Flush(t.Context()))
		assert.Equal(t, []int{0, 1, 2, 3, 4, 5}, order)
	})
}

func TestSlowItemsUseEveryWorker(t *testing.T) {
	withQueue(t, 8, func(t *testing.T, q *workqueue.Queue) {
		synctest.Wait()
		start := time.Now()
		for range 16 {
			q.Insert(&workqueue.Work{Func: func() { time.Sleep(time.Second) }})
		}
		require.NoError(t, q.Flush(t.Context()))
		assert.Equal(t, 2*time.Second, time.Since(start))
	})
}

func TestRefusedInsertsSaySo(t *testing.T) {
	withQueue(t, 1, func(t *testing.T, q *workqueue.Queue) {
		blocker, release := stuck()
		q.Insert(blocker)
		runs := 0
		w := &workqueue.Work{Func: func() { runs++ }}
		assert.True(t, q.Insert(w))
		assert.False(t, q.Insert(w), "queued already")
		assert.False(t, q.Insert(&workqueue.Work{}), "no Func")
		assert.Equal(t, 2, q.Len())
		release()
		q.Close()
		assert.Equal(t, 1, runs, "Close lets queued items run")
		assert.False(t, q.Insert(w), "closed")
		assert.NoError(t, q.Flush(t.Context()))
	})
}

func TestAnItemNeverOverlapsItself(t *testing.T) {
	withQueue(t, 4, func(t *testing.T, q *workqueue.Queue) {
		var w workqueue.Work
		var runs atomic.Int32
		w.Func = func() {
			if runs.Add(1) < 3 {
				assert.True(t, q.Insert(&w))
			}
			time.Sleep(time.Second)
		}
		q.Insert(&w)
		time.Sleep(1500 * time.Millisecond)
		assert.EqualValues(t, 2, runs.Load())
	})
}

func TestCancelLetsTheOwnersNextItemRun(t *testing.T) {
	withQueue(t, 4, func(t *testing.T, q *workqueue.Queue) {
		o := workqueue.Owner{Queue: q}
		blocker, release := stuck()
		var ran []string
		a := &workqueue.Work{Func: func() { ran = append(ran, "a") }}
		b := &workqueue.Work{Func: func() { ran = append(ran, "b") }}
		o.Insert(blocker)
		o.Insert(a)
		o.Insert(b)
		synctest.Wait()
		assert.False(t, q.Cancel(blocker), "running")
		assert.True(t, q.Cancel(a))
		assert.False(t, q.Cancel(a))
		release()
		require.NoError(t, o.Flush(t.Context()))
		assert.Equal(t, []string{"b"}, ran)
	})
}

func TestFlushWaitsOnlyForEarlierWork(t *testing.T) {
	withQueue(t, 3, func(t *testing.T, q *workqueue.Queue) {
		early, releaseEarly := stuck()
		late, releaseLate := stuck()
		defer releaseLate()
		q.Insert(early)
		var flushers []func() bool
		for range 50 {
			flushers = append(flushers, background(func() { assert.NoError(t, q.Flush(t.Context())) }))
		}
		q.Insert(late)
		var endless workqueue.Work
		endless.Func = func() { time.Sleep(time.Millisecond); q.Insert(&endless) }
		q.Insert(&endless)

		time.Sleep(time.Second)
		for _, finished := range flushers {
			require.False(t, finished(), "later items must not count for the early one")
		}
		releaseEarly()
		for _, finished := range flushers {
			require.True(t, finished())
		}
	})
}

func TestFlushEndsWithItsContext(t *testing.T) {
	withQueue(t, 1, func(t *testing.T, q *workqueue.Queue) {
		w, release := stuck()
		defer release()
		q.Insert(w)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, q.Flush(ctx), context.DeadlineExceeded)
	})
}

func TestOwnerTeardownNeedsNoWorker(t *testing.T) {
	withQueue(t, 1, func(t *testing.T, q *workqueue.Queue) {
		other, release := stuck()
		defer release()
		q.Insert(other)
		o := workqueue.Owner{Queue: q}
		w := &workqueue.Work{Func: func() { t.Error("cancelled work ran") }}
		o.Insert(w)
		o.Close()
		assert.NoError(t, o.Flush(t.Context()))
		assert.False(t, o.Insert(w))
		assert.False(t, o.Run(w))
	})
}

func TestRunCountsAsRunningWork(t *testing.T) {
	withQueue(t, 2, func(t *testing.T, q *workqueue.Queue) {
		o := workqueue.Owner{Queue: q}
		w, release := stuck()
		returned := background(func() { o.Run(w) })
		var next atomic.Bool
		assert.True(t, o.Run(&workqueue.Work{Func: func() { next.Store(true) }}), "queued behind the first")
		flushed := background(func() { assert.NoError(t, o.Flush(t.Context())) })
		closed := background(q.Close)
		assert.False(t, returned() || flushed() || closed() || next.Load())
		release()
		assert.True(t, returned() && flushed() && closed() && next.Load())
	})
}

// The owners' slices are unguarded, so that the race detector sees any overlap.
func TestOwnersKeepOrderUnderRandomUse(t *testing.T) {
	q := workqueue.New(4)
	defer q.Close()
	var wg sync.WaitGroup
	for seed := range uint64(8) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			o := workqueue.Owner{Queue: q}
			var got, want []int
			for i := range 2000 {
				w := &workqueue.Work{Func: func() { got = append(got, i) }}
				if random.IntN(4) == 0 {
					o.Run(w)
				} else {
					o.Insert(w)
				}
				if random.IntN(3) > 0 || !q.Cancel(w) {
					want = append(want, i)
				}
				if random.IntN(100) == 0 {
					assert.NoError(t, q.Flush(t.Context()))
					assert.Equal(t, len(want), len(got))
				}
			}
			assert.NoError(t, o.Flush(t.Context()))
			assert.Equal(t, want, got)
		})
	}
	wg.Wait()
}
