package benchmarks

import (
	"sync"
	"testing"

	"github.com/wv/wv/workqueue"
)

// BenchmarkWorkQueue measures an empty item that one goroutine submits and two
// workers run, beside a buffered channel of functions.
func BenchmarkWorkQueue(b *testing.B) {
	const workers, items = 2, 1 << 14
	var pending sync.WaitGroup
	done := pending.Done

	q := workqueue.New(workers)
	defer q.Close()
	work := make([]workqueue.Work, items)
	for i := range work {
		work[i].Func = done
	}

	var receivers sync.WaitGroup
	defer receivers.Wait()
	channel := make(chan func(), 1024)
	defer close(channel)
	for range workers {
		receivers.Go(func() {
			for f := range channel {
				f()
			}
		})
	}

	queued, sent := compare(b, timed(func() {
		pending.Add(items)
		for i := range work {
			if !q.Insert(&work[i]) {
				b.Fatal("the insert was refused")
			}
		}
		pending.Wait()
	}), timed(func() {
		pending.Add(items)
		for range items {
			channel <- done
		}
		pending.Wait()
	}))
	b.ReportMetric(queued/items, "queue-ns/item")
	b.ReportMetric(sent/items, "channel-ns/item")
	b.ReportMetric(queued/sent, "queue/channel-time")
}
