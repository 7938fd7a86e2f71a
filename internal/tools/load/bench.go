package load

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
)

// Bench measures the connection rate. A cycle creates an endpoint, connects with 32
// bytes of private data, accepts with the same 32, checks the reply and frees both
// ends. One goroutine issues the Connects and one the Accepts, in either mode.
type Bench struct {
	Driver cm.Driver
	// Config is for the client's provider, and for the server's.
	Config endpoint.Config
	// Cycles is how many to run, and InFlight how many at once. Both are positive.
	Cycles   int64
	InFlight int
	// Connect is the address of a server that answers as [Serve] does. If it is
	// empty, the run has a server of its own at Listen, by default on loopback.
	Connect, Listen string
}

// Result is what a [Bench] measured.
type Result struct {
	// Cycles succeeded and Failed did not. Those cut short are in neither.
	Cycles, Failed int64
	// Elapsed runs until the last endpoint is freed.
	Elapsed time.Duration
	// P50 and P99 are times from the call of Connect until its caller has the reply.
	P50, P99 time.Duration
	// Blocked is the mean time inside one call of Connect or Accept.
	Blocked time.Duration
	// Delay is the mean device delay that a simulated fabric really applied.
	Delay time.Duration
	// Leaked counts the endpoints, ids, requests and so on that outlived the run.
	Leaked int
}

// PerSecond returns the rate of cycles that succeeded.
func (r Result) PerSecond() float64 {
	if r.Elapsed == 0 {
		return 0
	}
	return float64(r.Cycles) / r.Elapsed.Seconds()
}

// Run runs the cycles, and counts in done, which starts at 0, each that succeeds.
// It stops early when ctx ends, which is no error, and when a cycle times out or
// InFlight in a row fail. The result holds what was measured, even beside an error.
func (b Bench) Run(ctx context.Context, done *atomic.Int64) (r Result, err error) {
	c := &client{addr: b.Connect, inFlight: b.InFlight, succeeded: done}
	ctx, c.stop = context.WithCancel(ctx)
	defer c.stop()
	rand.Read(c.token[:])
	if c.provider, err = endpoint.Open(b.Driver, b.Config); err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, c.provider.Close()) }()

	s := &server{token: c.token, inFlight: b.InFlight}
	if b.Connect == "" {
		if s.provider, err = endpoint.Open(b.Driver, b.Config); err != nil {
			return r, err
		}
		defer func() { err = errors.Join(err, s.provider.Close()) }()
		if c.addr, err = s.start(ctx, cmp.Or(b.Listen, "127.0.0.1:0")); err != nil {
			return r, err
		}
	}

	begin := time.Now()
	c.run(ctx, b.Cycles)
	if s.provider != nil {
		s.drain()
	}
	r.Elapsed = time.Since(begin)

	if s.provider != nil {
		_ = s.listener.Close() // never fails
		r.Leaked = alive(s.provider)
	}
	r.Leaked += alive(c.provider)
	// A cycle that fails at one end mostly fails at the other too.
	serverOnly := min(max(s.failures.count-c.failures.count, 0), done.Load())
	r.Cycles, r.Failed = done.Load()-serverOnly, c.failures.count+serverOnly
	r.P50, r.P99 = c.latency.quantile(0.5), c.latency.quantile(0.99)
	r.Blocked = mean(c.calls.blocked+s.calls.blocked, c.calls.count+s.calls.count)
	device := b.Driver
	if links, ok := device.(mux.Driver); ok {
		device = links.Over
	}
	if fabric, ok := device.(*sim.Fabric); ok {
		stats := fabric.Stats()
		r.Delay = mean(stats.Delayed, int64(stats.Delays))
	}
	return r, r.verdict(cmp.Or(c.failures.first, s.failures.first), c.gaveUp.Load())
}

func (r Result) verdict(first error, gaveUp bool) error {
	switch {
	case gaveUp:
		return fmt.Errorf("gave up with %d cycles done and %d failed; the first failure: %w", r.Cycles, r.Failed, first)
	case first != nil:
		return fmt.Errorf("%d of %d cycles failed; the first failure: %w", r.Failed, r.Cycles+r.Failed, first)
	}
	return leakError(r.Leaked)
}

func leakError(leaked int) error {
	if leaked == 0 {
		return nil
	}
	return fmt.Errorf("%d objects leaked", leaked)
}
