package load

import (
	"context"
	"math"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func TestBenchRunsEveryCycle(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		for _, b := range []Bench{
			{InFlight: 1},
			{InFlight: 64, Listen: "localhost:0"},
			{InFlight: 64, Config: endpoint.Config{Sync: true}},
			{InFlight: 1000, Config: endpoint.Config{Workers: 1}},
		} {
			b.Driver, b.Cycles = n.Driver, 300
			r, err := b.Run(t.Context(), new(atomic.Int64))
			require.NoError(t, err)
			assert.Equal(t, b.Cycles, r.Cycles)
			assert.Zero(t, r.Failed)
			assert.Zero(t, r.Leaked)
			assert.Positive(t, r.Allocations)
			assert.GreaterOrEqual(t, r.P99, r.P50)
		}
	})
}

// In a bubble only the device delay takes time, so every figure is known.
func TestBenchFigures(t *testing.T) {
	const delay = time.Millisecond
	for name, c := range map[string]struct {
		sync             bool
		elapsed, blocked time.Duration
	}{
		"sync":  {true, 161 * delay, delay}, // the last Accept follows the last Connect
		"async": {false, 160 / 16 * 2 * delay, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := Bench{Driver: sim.NewFabric(sim.Config{DeviceDelay: delay}), Config: endpoint.Config{Sync: c.sync}, Cycles: 160, InFlight: 16}
				r, err := b.Run(t.Context(), new(atomic.Int64))
				require.NoError(t, err)
				assert.Equal(t, c.elapsed.Seconds(), r.Seconds)
				assert.InEpsilon(t, 160/c.elapsed.Seconds(), r.PerSecond, 1e-9)
				assert.EqualValues(t, c.blocked, r.Blocked)
				assert.InEpsilon(t, 2*delay, time.Duration(r.P50), 0.004)
				assert.InEpsilon(t, 2*delay, time.Duration(r.P99), 0.004)
			})
		})
	}
}

func TestBenchInterruptedReportsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for i := range 20 {
			fabric := sim.NewFabric(sim.Config{DeviceDelay: time.Millisecond})
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond+time.Duration(i)*time.Millisecond/2)
			b := Bench{Driver: fabric, Config: endpoint.Config{Sync: i%3 == 0}, Cycles: math.MaxInt64, InFlight: 64}
			r, err := b.Run(ctx, new(atomic.Int64))
			cancel()
			require.NoError(t, err)
			assert.Positive(t, r.Cycles)
			assert.Zero(t, fabric.Stats().IDs)
		}
	})
}

// answerWith starts a server at "server:1", whose provider frees the endpoints.
func answerWith(t *testing.T, fabric *sim.Fabric, answer func(i int, ep *endpoint.Endpoint)) {
	ln, err := open(t, fabric).Listen("server:1")
	require.NoError(t, err)
	go func() {
		for i := 0; ; i++ {
			ep, err := ln.GetRequest(t.Context())
			if err != nil {
				return
			}
			answer(i, ep)
		}
	}()
}

func TestBenchGivesUpOnABadServer(t *testing.T) {
	for name, c := range map[string]struct {
		answer func(int, *endpoint.Endpoint)
		cause  string
	}{
		"absent":      {nil, "refused"},
		"silent":      {func(int, *endpoint.Endpoint) {}, "timed out"},
		"rejecting":   {func(_ int, ep *endpoint.Endpoint) { _ = ep.Reject([]byte("no")) }, `rejected by the peer: "no"`},
		"wrong reply": {func(_ int, ep *endpoint.Endpoint) { ep.Accept(cm.Params{PrivateData: []byte("\x1b[2J")}) }, `but with "\x1b[2J`},
		"longer reply": {func(_ int, ep *endpoint.Endpoint) {
			ep.Accept(cm.Params{PrivateData: append(ep.PrivateData(), 1)})
		}, "did not answer with the request's private data"},
		"falling silent": {func(i int, ep *endpoint.Endpoint) {
			if i < 100 {
				ep.Accept(cm.Params{PrivateData: ep.PrivateData()})
			}
		}, "timed out"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fabric := sim.NewFabric(sim.Config{})
				if c.answer != nil {
					answerWith(t, fabric, c.answer)
				}
				b := Bench{Driver: fabric, Config: endpoint.Config{ConnectTimeout: time.Second}, Cycles: 10_000, InFlight: 64, Connect: "server:1"}
				r, err := b.Run(t.Context(), new(atomic.Int64))
				require.ErrorContains(t, err, "gave up")
				assert.ErrorContains(t, err, c.cause)
				assert.Positive(t, r.Failed)
				assert.LessOrEqual(t, r.Failed, int64(2*b.InFlight), "those in flight may still fail")
				assert.LessOrEqual(t, r.Seconds, 1.0)
				assert.Zero(t, r.Leaked)
			})
		})
	}
}

func TestBenchCountsScatteredFailures(t *testing.T) {
	fabric := sim.NewFabric(sim.Config{})
	answerWith(t, fabric, func(i int, ep *endpoint.Endpoint) {
		if i%10 == 0 {
			ep.Free()
		} else {
			ep.Accept(cm.Params{PrivateData: ep.PrivateData()})
		}
	})
	r, err := Bench{Driver: fabric, Cycles: 1000, InFlight: 64, Connect: "server:1"}.Run(t.Context(), new(atomic.Int64))
	assert.ErrorContains(t, err, "100 of 1000 cycles failed; the first failure: connect sim server:1: rejected")
	assert.EqualValues(t, 900, r.Cycles)
}

func TestBenchRejectsOtherClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := sim.NewFabric(sim.Config{DeviceDelay: time.Millisecond})
		stranger := open(t, fabric)
		dialled := make(chan error, 1)
		go func() {
			_, err := stranger.Dial(t.Context(), "server:1", cm.Params{})
			dialled <- err
		}()
		_, err := Bench{Driver: fabric, Cycles: 10, InFlight: 1, Listen: "server:1"}.Run(t.Context(), new(atomic.Int64))
		assert.NoError(t, err)
		assert.ErrorAs(t, <-dialled, new(*cm.RejectError))
	})
}

func TestBenchNamesAPortInUse(t *testing.T) {
	fabric := sim.NewFabric(sim.Config{})
	answerWith(t, fabric, nil)
	_, err := Bench{Driver: fabric, Cycles: 1, InFlight: 1, Listen: "server:1"}.Run(t.Context(), new(atomic.Int64))
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
}
