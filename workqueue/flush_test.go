package workqueue_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/workqueue"
)

// The model gives each Flush its own list of the inserts that it must wait for.
func TestFlushesAgreeWithAModel(t *testing.T) {
	type insert struct {
		owner *workqueue.Owner
		done  bool
	}
	type item struct {
		work            workqueue.Work
		gate            chan struct{}
		queued, running *insert
	}
	type flush struct {
		awaited  []*insert
		cancel   func()
		finished func() bool
		err      error
	}
	for seed := range uint64(20) {
		withQueue(t, 3, func(t *testing.T, q *workqueue.Queue) {
			random := rand.New(rand.NewPCG(seed, 0))
			owners := []*workqueue.Owner{nil, {Queue: q}, {Queue: q}}
			items := make([]item, 6)
			starts := make(chan *item, 2*len(items))
			for i := range items {
				it := &items[i]
				it.gate = make(chan struct{})
				it.work.Func = func() { starts <- it; <-it.gate }
				defer close(it.gate)
			}
			var inserts []*insert
			var flushes []*flush
			for range 500 {
				it, o := &items[random.IntN(len(items))], owners[random.IntN(len(owners))]
				insertInto, flushOf := q.Insert, q.Flush
				if o != nil {
					insertInto, flushOf = o.Insert, o.Flush
				}
				switch step := random.IntN(10); {
				case step < 3 && it.queued == nil:
					it.queued = &insert{owner: o}
					inserts = append(inserts, it.queued)
					require.True(t, insertInto(&it.work))
				case step == 3 && it.queued != nil:
					it.queued.done, it.queued = true, nil
					require.True(t, q.Cancel(&it.work))
				case step > 3 && step < 8 && it.running != nil:
					it.running.done, it.running = true, nil
					it.gate <- struct{}{}
				case step == 8 && len(flushes) > 0:
					i := random.IntN(len(flushes))
					flushes[i].cancel()
					require.True(t, flushes[i].finished())
					require.ErrorIs(t, flushes[i].err, context.Canceled)
					flushes = slices.Delete(flushes, i, i+1)
				default:
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					f := &flush{cancel: cancel}
					f.awaited = slices.DeleteFunc(slices.Clone(inserts), func(in *insert) bool { return o != nil && in.owner != o })
					f.finished = background(func() { f.err = flushOf(ctx) })
					flushes = append(flushes, f)
				}

				synctest.Wait()
				for len(starts) > 0 {
					it := <-starts
					it.queued, it.running = nil, it.queued
				}
				flushes = slices.DeleteFunc(flushes, func(f *flush) bool {
					due := !slices.ContainsFunc(f.awaited, func(in *insert) bool { return !in.done })
					require.Equal(t, due, f.finished(), "seed %d", seed)
					require.NoError(t, f.err)
					return due
				})
			}
		})
	}
}
