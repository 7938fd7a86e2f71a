package main

import (
	"context"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStressPrintsItsSeedFirst(t *testing.T) {
	r := wvsim(t.Context(), "stress --transport SIM --duration 20ms")
	require.Zero(t, r.status, r.stderr)
	assert.Regexp(t, `^seed \d+\n(?s:.*)No promise was broken`, r.stdout)

	r = wvsim(t.Context(), "stress --seed 0 --duration 20ms --json")
	require.Zero(t, r.status, r.stderr)
	assert.Equal(t, "seed 0\n", r.stderr)
	assert.Subset(t, r.rows(t)[0], map[string]any{"transport": "iwarp", "seed": 0.0, "failed": false})
	assert.ElementsMatch(t, strings.Fields("transport seed seconds rounds connections requests transfers bytes disruptions faults cuts peers stops kills losses failed"),
		slices.Collect(maps.Keys(r.rows(t)[0])))
}

func TestStressStartsItselfAsAPeer(t *testing.T) {
	r := wvsim(t.Context(), "stress --seed 1 --duration 300ms --json")
	require.Zero(t, r.status, r.stderr)
	assert.Positive(t, r.rows(t)[0]["peers"])
	assert.NotContains(t, wvsim(t.Context(), "help").stdout, peerCommand)
}

func TestStressEndsCleanlyWhenInterrupted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	r := wvsim(ctx, "stress --duration 1h --json")
	require.Zero(t, r.status, r.stderr)
	assert.Subset(t, r.rows(t)[0], map[string]any{"interrupted": true, "rounds": 1.0})
}

func TestStressExitStatus(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	r := wvsim(t.Context(), "stress --seed 7 --listen "+taken.Addr().String())
	assert.Equal(t, 1, r.status)
	assert.Contains(t, r.stderr, "seed 7, round 1")
	assert.NotContains(t, r.stdout, "No promise was broken")

	for _, flags := range []string{"--seed -1", "--seed x", "--duration 5", "--duration 0s", "--transport tcp"} {
		assert.Equal(t, 2, wvsim(t.Context(), "stress "+flags).status, flags)
	}
}
