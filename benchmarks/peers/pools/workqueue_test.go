package pools

import (
	"runtime"
	"testing"

	"github.com/wv/wv/workqueue"
)

// BenchmarkWorkQueue makes its items beforehand, since a user embeds each in the
// object that it works on.
func BenchmarkWorkQueue(b *testing.B) {
	q := workqueue.New(workers)
	defer q.Close()
	work := make([]workqueue.Work, b.N)
	for i := range work {
		work[i].Func = func() {} // so that no page is first touched on the clock
	}
	runtime.GC() // and the collection that making them set off is over
	next := 0
	measure(b, func(f func()) {
		w := &work[next]
		next++
		w.Func = f
		if !q.Insert(w) {
			b.Fatal("the insert was refused")
		}
	})
}
