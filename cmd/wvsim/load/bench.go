// Package load measures how fast connections are made, for "wvsim bench".
//
// It is no part of the API. It is outside wvsim's internal directory only because package rdmacm's
// benchmarks set it beside rdma-core's cmtime.
package load

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/meter"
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
	// Connect is the address of a "wvsim serve". If it is empty, the run has a server of its
	// own at Listen, by default on loopback.
	Connect, Listen string
}

// Result is what a [Bench] measured. Its time runs until the last endpoint is freed.
type Result struct {
	// Cycles succeeded and Failed did not. Those cut short are in neither.
	Cycles int64 `json:"cycles"`
	Failed int64 `json:"failed"`
	// Leaked counts the endpoints, ids, requests and so on that outlived the run.
	Leaked int `json:"leaked"`
	meter.Rate
	// P50 and P99 are times from the call of Connect until its caller has the reply.
	P50 meter.Micros `json:"p50_us"`
	P99 meter.Micros `json:"p99_us"`
	// Blocked is the mean time inside one call of Connect or Accept.
	Blocked meter.Micros `json:"blocked_us"`
	// Allocations is the number that this process made for each cycle.
	Allocations float64 `json:"allocations"`
	// Path is the one on which the run began.
	harness.Path
}

// Run runs the cycles, and counts in done, which starts at 0, each that succeeds.
// It stops early when ctx ends, which is no error, and when a cycle times out or
// InFlight in a row fail. The result holds what was measured, even beside an error.
func (b Bench) Run(ctx context.Context, done *atomic.Int64) (r Result, err error) {
	c := &client{Bench: b, succeeded: done}
	ctx, c.giveUp = context.WithCancel(ctx)
	defer c.giveUp()
	copy(c.token[:], mark)
	rand.Read(c.token[len(mark):])
	s := newServer(b.InFlight)
	r.Leaked, err = b.between(c.token[:], s.accept, func(p *endpoint.Provider, addr string, stopServer func()) error {
		var err error
		if r.Path, err = findPath(ctx, p, addr); err != nil {
			return err
		}
		s.start(ctx, min(b.InFlight, maxFinishers))
		before, begin := allocations(), time.Now()
		c.run(ctx, p, addr)
		s.drain(stopServer)
		elapsed := time.Since(begin)
		r.Allocations = float64(allocations()-before) / float64(max(done.Load(), 1))

		// A cycle that fails at one end mostly fails at the other too.
		failed, first := c.failures.First()
		serverFailed, serverFirst := s.failures.First()
		serverOnly := min(max(serverFailed-failed, 0), done.Load())
		r.Cycles, r.Failed = done.Load()-serverOnly, failed+serverOnly
		r.Rate, r.P50, r.P99 = meter.NewRate(r.Cycles, elapsed), c.latency.Quantile(0.5), c.latency.Quantile(0.99)
		r.Blocked = meter.Mean(c.calls.blocked+s.calls.blocked, c.calls.count+s.calls.count)
		return r.verdict(cmp.Or(first, serverFirst), c.gaveUp.Load())
	})
	return r, err
}

func (r Result) verdict(first error, gaveUp bool) error {
	switch {
	case gaveUp:
		return fmt.Errorf("gave up with %d cycles done and %d failed; the first failure: %w", r.Cycles, r.Failed, first)
	case first != nil:
		return fmt.Errorf("%d of %d cycles failed; the first failure: %w", r.Failed, r.Cycles+r.Failed, first)
	}
	return nil
}

// between calls run with the client's provider and the server's address. If the server is the
// run's own, it passes to accept the requests that start with token, until run calls stopServer.
func (b Bench) between(token []byte, accept func(*endpoint.Endpoint), run func(p *endpoint.Provider, addr string, stopServer func()) error) (int, error) {
	if b.Connect != "" {
		return harness.WithProvider(b.Driver, b.Config, func(p *endpoint.Provider) error { return run(p, b.Connect, func() {}) })
	}
	var clientLeaked int
	serverLeaked, err := harness.WithProvider(b.Driver, b.Config, func(p *endpoint.Provider) error {
		s, err := harness.Serve(p, cmp.Or(b.Listen, harness.AnyPort), onlyWith(token, accept))
		if err != nil {
			return err
		}
		clientLeaked, err = harness.WithProvider(b.Driver, b.Config, func(p *endpoint.Provider) error {
			return run(p, s.Addr(), func() { _ = s.Stop() }) // Close returns the same error.
		})
		return errors.Join(err, s.Close())
	})
	return clientLeaked + serverLeaked, err
}

func allocations() uint64 {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.Mallocs
}

// calls sums the time that one goroutine spends inside Connect or Accept.
type calls struct {
	count   int64
	blocked time.Duration
}

func (c *calls) add(d time.Duration) {
	c.count++
	c.blocked += d
}
