//go:build unix

package workqueue_test

import (
	"context"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/workqueue"
)

// cpuTime returns the processor time that the process uses during f.
func cpuTime(t *testing.T, f func()) time.Duration {
	var before, after syscall.Rusage
	runtime.GC()
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &before))
	f()
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &after))
	return time.Duration(after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano())
}

// A step that looked at every waiting Flush would cost tens to hundreds of times as much.
func TestWaitingFlushesSlowNothingDown(t *testing.T) {
	withQueue(t, 1, func(t *testing.T, q *workqueue.Queue) {
		var waiters sync.WaitGroup
		defer waiters.Wait()
		o := workqueue.Owner{Queue: q}
		blocker, release := stuck()
		defer release()
		o.Insert(blocker)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		w := &workqueue.Work{Func: func() {}}
		steps := func() {
			for range 50_000 {
				o.Insert(w)
				_ = q.Flush(ended)
				_ = o.Flush(ended)
				q.Cancel(w)
			}
		}

		alone := cpuTime(t, steps)
		for range 10_000 {
			waiters.Go(func() { assert.NoError(t, q.Flush(t.Context())) })
			waiters.Go(func() { assert.NoError(t, o.Flush(t.Context())) })
		}
		synctest.Wait()
		crowded := cpuTime(t, steps)
		t.Logf("%v alone, %v among waiting Flushes", alone, crowded)
		assert.Less(t, crowded, 10*alone)
	})
}
