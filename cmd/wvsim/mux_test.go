package main

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// In a bubble only the device delay takes time: one Connect and one Accept, for the link.
func TestBenchWithMuxCountsTheLinksSetUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rows := wvsim(t.Context(), "bench --mux --transport sim --device-delay 1ms -n 160 --json").rows(t)
		require.Len(t, rows, 2)
		for _, row := range rows {
			assert.Subset(t, row, map[string]any{"transport": "mux+sim", "cycles": 160.0, "seconds": 0.002, "applied_delay_us": 1000.0})
		}
	})
}

func TestServeWithMuxAnswersOnlyClientsWithMux(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	addr, served := listening(ctx, t, "serve --mux")
	plainAddr, plainServed := listening(ctx, t, "serve")
	assert.Zero(t, wvsim(ctx, "bench --mux -n 5 --connect "+addr).status)
	assert.Contains(t, wvsim(ctx, "bench -n 5 --connect "+addr).stderr, "this is a mux listener")
	assert.Contains(t, wvsim(ctx, "bench --mux -n 5 --connect "+plainAddr).stderr, "the server is no mux listener")
	stop()
	assert.Contains(t, served().stdout, "served 10 connections")
	plainServed()
}

func TestMuxReachesTheSecondProcess(t *testing.T) {
	for _, args := range []string{"perf --op send --size 64 --duration 1ms", "stress --seed 1 --duration 300ms"} {
		r := wvsim(t.Context(), args+" --mux --json")
		require.Zero(t, r.status, r.stderr)
		assert.Equal(t, "mux+iwarp", r.rows(t)[0]["transport"])
	}
}
