package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDevicesListsEveryTransport(t *testing.T) {
	r := wvsim(t.Context(), "devices --json")
	require.Zero(t, r.status, r.stderr)
	listed := map[any]bool{}
	for _, row := range r.rows(t) {
		listed[row["transport"]] = true
		assert.Equal(t, row["reason"] == nil, row["usable"], row)
	}
	assert.Len(t, listed, 5)
	assert.Regexp(t, `(?m)^auto .* yes$`, wvsim(t.Context(), "devices").stdout)
	assert.Regexp(t, `(?m)^iwarp .* yes$`, wvsim(t.Context(), "devices").stdout)
}

func TestDeviceFlag(t *testing.T) {
	for _, command := range []string{"bench", "serve", "ping --listen 127.0.0.1:0"} {
		r := wvsim(t.Context(), command+" --device rxe0")
		assert.Equal(t, 2, r.status)
		assert.Contains(t, r.stderr, "add --transport rdmacm")

		r = wvsim(t.Context(), command+" --transport rdmacm --device missing")
		assert.Equal(t, 1, r.status)
		assert.Regexp(t, `-tags rdma|no RDMA device was found|no device is named "missing"`, r.stderr)
	}
}
