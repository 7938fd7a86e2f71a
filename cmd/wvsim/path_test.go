package main

import (
	"context"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCommandsNameThePath(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("shared memory needs Linux")
	}
	directory := t.TempDir()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	addr, served := listening(ctx, t, "serve --transport auto --directory "+directory)
	sockets, err := os.ReadDir(directory)
	require.NoError(t, err)
	assert.NotEmpty(t, sockets)

	for _, command := range []string{"ping", "bench -n 1", "perf --op send,conn --size 64 --measure latency --duration 1ms"} {
		for transport, want := range map[string]string{
			"auto":          "The path is shm.\n",
			"auto:shm,rdma": "The path is shm.\n",
			"auto:tcp":      "The path is tcp. Not in use: shm: the client's Driver.Paths lacks it; rdma: the client's Driver.Paths lacks it.\n",
		} {
			r := wvsim(ctx, command+" --connect "+addr+" --directory "+directory+" --transport "+transport)
			require.Zero(t, r.status, r.stderr)
			assert.Contains(t, r.stdout, want, command)
		}
	}
	assert.Equal(t, "shm", wvsim(ctx, "bench -n 1 --json --transport auto").rows(t)[0]["path"])
	assert.NotContains(t, wvsim(ctx, "bench -n 1").stdout, "path")
	stop()
	assert.Zero(t, served().status)
}

func TestOnlyAutoTakesADirectory(t *testing.T) {
	for _, command := range []string{"serve", "perf", "bench", "ping", "stress"} {
		r := wvsim(t.Context(), command+" --directory .")
		assert.Equal(t, 2, r.status, command)
		assert.Contains(t, r.stderr, "--directory does not apply to iwarp: add --transport auto")
	}
}
