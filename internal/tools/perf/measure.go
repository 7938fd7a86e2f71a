package perf

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	maxWarmUp = time.Second
	// samplesWanted is about how many round trips of a test are timed, at the most.
	samplesWanted = 50_000
)

// Result is what a [Test] measured.
type Result struct {
	Operations int64
	// Elapsed ends when the last operation's data has arrived.
	Elapsed time.Duration
	// P50 and P99 are of a sample of the round trips. A stream has none.
	P50, P99 time.Duration
}

// PerSecond returns the rate of operations.
func (r Result) PerSecond() float64 { return float64(r.Operations) / max(r.Elapsed, 1).Seconds() }

// loop makes at least one operation and goes on until its meter is stopped. It returns
// when all its data has arrived.
type loop func(*meter) error

// workload is a test whose connections are made. Each loop gets a goroutine.
type workload struct {
	loops []loop
	// reset changes the data, so that what the warm-up has moved cannot pass verify.
	reset  func(seed int)
	verify func() error
}

// measure warms up, runs for the duration, and checks the data.
func (w workload) measure(duration time.Duration) (Result, error) {
	w.reset(1)
	warm, err := w.run(min(duration/4, maxWarmUp), math.MaxInt)
	if err != nil {
		return Result{}, err
	}
	// An odd stride does not fall in step with rings and queues, whose sizes are even.
	stride := int(warm.PerSecond()*duration.Seconds()/samplesWanted) | 1
	w.reset(2)
	result, err := w.run(duration, stride)
	if err != nil {
		return Result{}, err
	}
	return result, w.verify()
}

// run times one round trip in every stride.
func (w workload) run(duration time.Duration, stride int) (Result, error) {
	var stop atomic.Bool
	meters := make([]meter, len(w.loops))
	begin := time.Now()
	defer time.AfterFunc(duration, func() { stop.Store(true) }).Stop()
	var loops errgroup.Group
	for i, loop := range w.loops {
		meters[i] = meter{stop: &stop, epoch: begin, stride: stride, skip: i % stride}
		loops.Go(func() error {
			defer stop.Store(true)
			return loop(&meters[i])
		})
	}
	err := loops.Wait()
	result := Result{Elapsed: time.Since(begin)}

	var samples []time.Duration
	for _, m := range meters {
		result.Operations += m.operations
		samples = append(samples, m.samples...)
	}
	if len(samples) > 0 {
		slices.Sort(samples)
		result.P50, result.P99 = samples[len(samples)/2], samples[len(samples)*99/100]
	}
	return result, err
}

// meter counts and times the operations of one loop.
type meter struct {
	stop         *atomic.Bool
	epoch        time.Time
	stride, skip int
	operations   int64
	samples      []time.Duration
	_            [64]byte // Loops on different processors must not share a cache line.
}

func (m *meter) running() bool { return m.operations == 0 || !m.stop.Load() }

// untimed is the start of a round trip that is not in the sample.
const untimed time.Duration = -1

// begin starts a round trip, and returns what end needs.
func (m *meter) begin() time.Duration {
	if m.skip > 0 {
		m.skip--
		return untimed
	}
	m.skip = m.stride - 1
	return time.Since(m.epoch)
}

func (m *meter) end(began time.Duration) {
	m.operations++
	if began != untimed {
		m.samples = append(m.samples, time.Since(m.epoch)-began)
	}
}

// roundTrips returns the loop that repeats trip.
func roundTrips(trip func() error) loop {
	return func(m *meter) error {
		for m.running() {
			began := m.begin()
			if err := trip(); err != nil {
				return err
			}
			m.end(began)
		}
		return nil
	}
}
