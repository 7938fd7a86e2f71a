//go:build rdma && guest

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wv/wv/tests/testnet"
)

func TestGuestPerf(t *testing.T) {
	t.Setenv(asCommand, "1")
	for _, transport := range testnet.Transports {
		r := wvsim(t.Context(), "perf --size 4K --duration 20ms --connections 2 --pieces 8 --transport rdmacm --device "+transport.Name+"0")
		assert.Zero(t, r.status, r.stderr)
		t.Log("\n" + r.stdout)
	}
}
