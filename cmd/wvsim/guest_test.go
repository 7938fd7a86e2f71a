//go:build rdma && guest

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/tests/testnet"
)

func TestGuestDevices(t *testing.T) {
	for _, transport := range testnet.Transports {
		device := transport.Name + "0"
		assert.Regexp(t, `(?m)^rdmacm +`+device+` .* `+transport.Host+` +yes$`, wvsim(t.Context(), "devices").stdout)

		flags := " --transport rdmacm --device " + device
		r := wvsim(t.Context(), "bench -n 100 --timeout 1m --json"+flags)
		require.Zero(t, r.status, r.stderr)
		assert.Subset(t, r.rows(t)[1], map[string]any{"transport": "rdmacm", "cycles": 100.0})

		addr, served := listening(t.Context(), t, "ping --listen "+transport.Host+":0"+flags)
		r = wvsim(t.Context(), "ping --connect "+addr+flags)
		require.Zero(t, r.status, r.stderr)
		assert.Contains(t, served().stdout, "served 10 rounds")
	}
}

func TestGuestStressOnMux(t *testing.T) {
	for _, transport := range testnet.Transports {
		r := wvsim(t.Context(), "stress --seed 1 --duration 2s --json --transport mux+rdmacm:"+transport.Name+"0")
		require.Zero(t, r.status, r.stderr)
		assert.Positive(t, r.rows(t)[0]["rounds"])
	}
}
