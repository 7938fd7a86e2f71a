// Package meter times loops that move data, and checks that data. It knows no transport, so
// wvsim and benchmarks/peers measure wv and its rivals with the same code.
package meter

import (
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	maxWarmUp = time.Second
	// samplesWanted is about how many round trips of a measurement are timed, at the most.
	samplesWanted = 50_000
)

// Result is what a [Workload] measured. Its time ends when the last operation's data has arrived.
type Result struct {
	Operations int64 `json:"operations"`
	Rate
	// P50 and P99 are of a sample of the round trips. A stream has none.
	P50 Micros `json:"p50_us,omitzero"`
	P99 Micros `json:"p99_us,omitzero"`
}

// Loop makes at least one operation, and goes on while its meter is running. It returns
// when all its data has arrived.
type Loop func(*Meter) error

// Workload is a measurement whose connections are made. Each loop gets a goroutine.
type Workload struct {
	Loops []Loop
	// Reset changes the data, so that what the warm-up has moved cannot pass Verify.
	Reset func(seed int)
	// Verify checks the data that moved last.
	Verify func() error
}

// Measure warms up, runs for the duration, and checks the data.
func (w Workload) Measure(duration time.Duration) (Result, error) {
	w.Reset(1)
	warm, err := w.run(min(duration/4, maxWarmUp), math.MaxInt)
	if err != nil {
		return Result{}, err
	}
	// An odd stride does not fall in step with rings and queues, whose sizes are even.
	stride := int(warm.PerSecond*duration.Seconds()/samplesWanted) | 1
	w.Reset(2)
	result, err := w.run(duration, stride)
	if err != nil {
		return Result{}, err
	}
	return result, w.Verify()
}

// run times one round trip in every stride.
func (w Workload) run(duration time.Duration, stride int) (r Result, _ error) {
	var stop atomic.Bool
	meters, samples := make([]Meter, len(w.Loops)), new(Histogram)
	begin := time.Now()
	defer time.AfterFunc(duration, func() { stop.Store(true) }).Stop()
	var loops errgroup.Group
	for i, loop := range w.Loops {
		meters[i] = Meter{stop: &stop, epoch: begin, stride: stride, skip: i % stride, samples: samples}
		loops.Go(func() error {
			defer stop.Store(true)
			return loop(&meters[i])
		})
	}
	err := loops.Wait()
	elapsed := time.Since(begin)
	for _, m := range meters {
		r.Operations += m.Operations
	}
	r.Rate, r.P50, r.P99 = NewRate(r.Operations, elapsed), samples.Quantile(0.5), samples.Quantile(0.99)
	return r, err
}

// Meter counts and times the operations of one loop.
type Meter struct {
	// Operations is counted by End, or by a stream's loop itself.
	Operations int64

	stop         *atomic.Bool
	epoch        time.Time
	stride, skip int
	samples      *Histogram
	_            [64]byte // Loops on different processors must not share a cache line.
}

// Running reports whether the loop should start another operation.
func (m *Meter) Running() bool { return m.Operations == 0 || !m.stop.Load() }

// untimed is the start of a round trip that is not in the sample.
const untimed time.Duration = -1

// Begin starts a round trip, and returns what End needs.
func (m *Meter) Begin() time.Duration {
	if m.skip > 0 {
		m.skip--
		return untimed
	}
	m.skip = m.stride - 1
	return time.Since(m.epoch)
}

// End counts a round trip.
func (m *Meter) End(began time.Duration) {
	m.Operations++
	if began != untimed {
		m.samples.Add(time.Since(m.epoch) - began)
	}
}

// RoundTrips returns the loop that repeats trip.
func RoundTrips(trip func() error) Loop {
	return func(m *Meter) error {
		for m.Running() {
			began := m.Begin()
			if err := trip(); err != nil {
				return err
			}
			m.End(began)
		}
		return nil
	}
}
