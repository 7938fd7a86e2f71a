package main

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSweepCoversItsAxes(t *testing.T) {
	for args, want := range map[string]string{
		"--transport iwarp --mode async":                 "iwarp/1/<nil> iwarp/4/<nil> iwarp/16/<nil> iwarp/64/<nil>",
		"--workers 2 --mode sync":                        "iwarp/2/<nil> sim/2/<nil> sim/2/1000 sim/2/4000",
		"--transport sim --device-delay 2ms --workers 3": "sim/3/2000 sim/3/2000",
	} {
		r := wvsim(t.Context(), "bench --sweep --json -n 8 "+args)
		require.Zero(t, r.status, r.stderr)
		var got []string
		for _, row := range r.rows(t) {
			got = append(got, fmt.Sprintf("%v/%v/%v", row["transport"], row["workers"], row["modelled_delay_us"]))
			assert.EqualValues(t, 8, row["cycles"])
			require.Len(t, row["steps"], 5)
			for _, field := range []string{"step", "connections", "total_us", "max_us", "min_us", "per_connection_us"} {
				assert.Contains(t, row["steps"].([]any)[0], field)
			}
		}
		assert.Equal(t, want, strings.Join(got, " "), args)
	}
}

func TestSweepDrawsPlainBarsWhenPiped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := wvsim(t.Context(), "bench --sweep --transport sim --device-delay 1ms -n 64")
		require.Zero(t, r.status, r.stderr)
		assert.Contains(t, r.stdout, "sim, modelled device delay of 1ms\n")
		assert.Regexp(t, `(?m)^ +64 +async +32000 +\S+x +#{40}$`, r.stdout)
		assert.Regexp(t, `(?m)^ +64 +sync +\d+ +- +#{1,2}$`, r.stdout)
		assert.Regexp(t, `(?m)^ +accept +64ms +1ms +1ms +1ms +1ms +1ms +1ms +15.6µs$`, r.stdout)
	})
}

func TestInterruptedSweepPrintsWhatItMeasured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		r := wvsim(ctx, "bench --sweep --transport sim --device-delay 1ms")
		assert.Zero(t, r.status, r.stderr)
		assert.Regexp(t, `(?s)1 +sync .*Interrupted`, r.stdout)
	})
}

func TestSweepAgainstAServerHasNoAcceptStep(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	addr, wait := listening(ctx, t, "serve")
	r := wvsim(ctx, "bench --sweep -n 8 --connect "+addr)
	stop()
	assert.Zero(t, wait().status)
	assert.Zero(t, r.status, r.stderr)
	assert.Contains(t, r.stdout, "disconnect")
	assert.NotContains(t, r.stdout, "accept")
}

func TestSweepAgainstASilentServerExits1(t *testing.T) {
	r := wvsim(t.Context(), "bench --sweep -n 1 --timeout 20ms --connect "+silent(t))
	assert.Equal(t, 1, r.status)
	assert.Contains(t, r.stderr, "timed out")
}
