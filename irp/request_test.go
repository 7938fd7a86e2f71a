package irp_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/irp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type cancelFunc func(error)

func (f cancelFunc) Cancel(cause error) { f(cause) }

func Example() {
	var packet irp.Packet
	req := packet.Start(nil, nil)
	go packet.Complete(42, nil)

	err := req.Wait(context.Background())
	fmt.Println(req.N(), err)
	// Output: 42 <nil>
}

func TestCompletesOnceForEveryObserver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p irp.Packet
		req, failure := p.Start(nil, nil), errors.New("failure")
		var seen atomic.Int32
		see := func(err error) {
			assert.Same(t, failure, err)
			seen.Add(1)
		}
		for range 3 {
			go func() { see(req.Wait(t.Context())) }()
			go func() { <-req.Done(); see(req.Err()) }()
			req.OnComplete(see)
		}
		req.OnComplete(nil)
		synctest.Wait()
		assert.ErrorIs(t, req.Err(), irp.ErrPending)
		assert.Zero(t, seen.Load())

		assert.True(t, p.Complete(7, failure))
		assert.False(t, p.Complete(8, nil))
		synctest.Wait()
		assert.EqualValues(t, 9, seen.Load())
		assert.Equal(t, 7, req.N())
	})
}

func TestWaitOutlastsItsContextUntilCompletion(t *testing.T) {
	for name, completionWins := range map[string]bool{"cancelled": false, "completion wins": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var p irp.Packet
				req := p.Start(nil, cancelFunc(func(cause error) {
					if completionWins {
						cause = nil
					}
					time.AfterFunc(time.Second, func() { p.Complete(0, cause) })
				}))
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				start := time.Now()
				err := req.Wait(ctx)
				assert.Equal(t, 2*time.Second, time.Since(start))
				assert.Equal(t, completionWins, err == nil)
				assert.Equal(t, !completionWins, errors.Is(err, context.DeadlineExceeded))
			})
		})
	}
}

func TestWaitAllReturnsOnlyWhenAllAreComplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failed, slow, endless irp.Packet
		failure := errors.New("failure")
		reqs := []*irp.Request{
			failed.Start(nil, nil),
			slow.Start(nil, nil),
			endless.Start(nil, cancelFunc(func(cause error) { endless.Complete(0, cause) })),
		}
		failed.Complete(0, failure)
		time.AfterFunc(time.Second, func() { slow.Complete(0, nil) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.Same(t, failure, irp.WaitAll(ctx, reqs...))
		assert.NoError(t, reqs[1].Err())
		assert.ErrorIs(t, reqs[2].Err(), context.DeadlineExceeded)
	})
}

func TestCallbacksRunInCompletionOrderAndNeverNest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seq irp.Sequence
		var a, b, c irp.Packet
		ra, rb, rc := a.Start(&seq, nil), b.Start(&seq, nil), c.Start(&seq, nil)
		var order []string
		note := func(s string) func(error) { return func(error) { order = append(order, s) } }
		ra.OnComplete(note("a"))
		rb.OnComplete(note("b"))
		rc.OnComplete(func(error) {
			b.Complete(0, nil)
			rc.OnComplete(note("late"))
			a.Complete(0, nil)
			time.Sleep(time.Second)
			order = append(order, "c")
			runtime.Goexit()
		})
		c.Complete(0, nil)
		time.Sleep(time.Minute)
		synctest.Wait()
		assert.Equal(t, []string{"c", "b", "late", "a"}, order)
	})
}

func TestCancelRacesCompletion(t *testing.T) {
	var seq irp.Sequence
	for range 2000 {
		var p irp.Packet
		var wins atomic.Int32
		complete := func(err error) {
			if p.Complete(0, err) {
				wins.Add(1)
			}
		}
		req := p.Start(&seq, cancelFunc(complete))
		var wg sync.WaitGroup
		wg.Go(req.Cancel)
		wg.Go(func() { complete(nil) })
		err := req.Wait(t.Context())
		wg.Wait()
		require.EqualValues(t, 1, wins.Load())
		require.Equal(t, err, req.Err())
	}
}
