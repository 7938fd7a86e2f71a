package workqueue_test

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/workqueue"
)

func TestGoexitLosesNoWorker(t *testing.T) {
	withQueue(t, 4, func(t *testing.T, q *workqueue.Queue) {
		o := workqueue.Owner{Queue: q}
		for range 10 {
			q.Insert(&workqueue.Work{Func: runtime.Goexit})
			o.Insert(&workqueue.Work{Func: runtime.Goexit})
		}
		require.NoError(t, o.Flush(t.Context()))
		require.NoError(t, q.Flush(t.Context()))

		start := time.Now()
		for range 20 {
			q.Insert(&workqueue.Work{Func: func() { time.Sleep(time.Second) }})
		}
		require.NoError(t, q.Flush(t.Context()))
		assert.Equal(t, 5*time.Second, time.Since(start), "there are exactly four workers")
	})
}

func TestCloseWaitsForAReplacementWorker(t *testing.T) {
	withQueue(t, 1, func(t *testing.T, q *workqueue.Queue) {
		first, releaseFirst := stuck()
		last, releaseLast := stuck()
		q.Insert(first)
		q.Insert(&workqueue.Work{Func: runtime.Goexit})
		q.Insert(last)
		closed := background(q.Close)
		releaseFirst()
		assert.False(t, closed())
		releaseLast()
		assert.True(t, closed())
	})
}

func TestRunFinishesAnItemThatUnwindsItsCaller(t *testing.T) {
	for name, c := range map[string]struct {
		unwind    func()
		recovered any
	}{
		"Goexit": {runtime.Goexit, nil},
		"panic":  {func() { panic("failed") }, "failed"},
	} {
		t.Run(name, func(t *testing.T) {
			withQueue(t, 1, func(t *testing.T, q *workqueue.Queue) {
				o := workqueue.Owner{Queue: q}
				var w workqueue.Work
				runs := 0
				w.Func = func() {
					runs++
					if runs == 1 {
						o.Insert(&w)
						synctest.Wait() // The worker parks w and sleeps.
						c.unwind()
					}
				}
				recovered := make(chan any)
				go func() {
					defer func() { recovered <- recover() }()
					o.Run(&w)
					t.Error("Run returned")
				}()
				assert.Equal(t, c.recovered, <-recovered)
				require.NoError(t, o.Flush(t.Context()))
				assert.Equal(t, 2, runs)
				assert.Zero(t, q.Len())
			})
		})
	}
}

// slowError gives a wrongly released Flush its chance. The runtime calls Error after
// the deferred functions have run, just before it ends the program.
type slowError struct{}

func (slowError) Error() string {
	time.Sleep(100 * time.Millisecond)
	return "the item failed"
}

func TestPanicOnAWorkerEndsTheProgramBeforeFlushReturns(t *testing.T) {
	if os.Getenv("WV_TEST_CHILD") != "" {
		q := workqueue.New(1)
		q.Insert(&workqueue.Work{Func: func() { panic(slowError{}) }})
		_ = q.Flush(context.Background())
		os.Exit(0)
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "WV_TEST_CHILD=1")
	out, err := child.CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), "panic: the item failed")
}
