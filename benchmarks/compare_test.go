package benchmarks

import (
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A batch does a fixed amount of work, and returns the time that it took.
type batch func() time.Duration

// compare runs a batch of each in every iteration, and returns their mean times in
// nanoseconds. They take turns to go first, after one warm-up each.
func compare(b *testing.B, subject, baseline batch) (subjectNs, baselineNs float64) {
	batches := [2]batch{subject, baseline}
	subject()
	baseline()
	var total [2]time.Duration
	for first := 0; b.Loop(); first ^= 1 {
		total[first] += batches[first]()
		total[first^1] += batches[first^1]()
	}
	b.ReportMetric(0, "ns/op") // the sum of both means nothing
	return float64(total[0]) / float64(b.N), float64(total[1]) / float64(b.N)
}

func timed(work func()) batch {
	return func() time.Duration {
		begin := time.Now()
		work()
		return time.Since(begin)
	}
}

// check is require.NoError for timed code: it costs one comparison.
func check(b testing.TB, err error) {
	if err != nil {
		b.Helper()
		b.Fatal(err)
	}
}
