package main

import (
	"context"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/internal/child"
)

func TestPerfStartsItsOwnServer(t *testing.T) {
	for _, transport := range []string{"auto:tcp", "iwarp", "shm"} {
		if transport == "shm" && runtime.GOOS != "linux" {
			continue
		}
		r := wvsim(t.Context(), "perf --op send,write,conn --size 4k --duration 1ms --connections 2 --json --transport "+transport)
		require.Zero(t, r.status, r.stderr)
		rows := r.rows(t)
		require.Greater(t, len(rows), 2)
		assert.Subset(t, rows[0], map[string]any{"transport": transport, "measure": "latency", "op": "send", "size": 4096.0, "calls": "single", "connections": 2.0})
		assert.Subset(t, rows[len(rows)-2], map[string]any{"measure": "bandwidth", "op": "write", "calls": "batched", "pieces": 128.0, "in_flight": 256.0})
		for _, row := range rows {
			assert.Positive(t, row["bytes_per_second"])
		}
	}
}

func TestPerfSaysWhyItsServerDidNotStart(t *testing.T) {
	r := wvsim(t.Context(), "perf --listen "+silent(t))
	assert.Equal(t, 1, r.status)
	assert.Regexp(t, `(?s)the server did not start.*wvsim serve: listen`, r.stderr)
}

func TestServeAnswersPerfBesideItsOtherClients(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	addr, served := listening(ctx, t, "serve")
	r := wvsim(ctx, "perf --op READ,net.Conn --size 1MiB --duration 1ms --connect "+addr)
	require.Zero(t, r.status, r.stderr)
	assert.Regexp(t, `(?m)^bandwidth +read +1M +single +32 +\d+ `, r.stdout)
	assert.Zero(t, wvsim(ctx, "bench -n 5 --mode async --connect "+addr).status)
	stop()
	r = served()
	assert.Zero(t, r.status, r.stderr)
	assert.Contains(t, r.stdout, "served ")
}

func TestChildEndsWithItsInputAndLeavesAProfile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cpu")
	t.Setenv(profileVariable, path)
	server, _, err := child.StartServer(child.Self("serve", "--"+childFlag))
	require.NoError(t, err)
	require.NoError(t, server.Stop())
	assert.FileExists(t, path+".serve")
}

func TestPerfWrongUsage(t *testing.T) {
	for args, want := range map[string]string{
		"--size 0":                  "from 1 to 1G",
		"--size 64,,4K":             "such as 64, 4K",
		"--size 2G":                 "from 1 to 1G",
		"--size 1.5":                "whole number of bytes",
		"--size 4X":                 `"4X"`,
		"--op send,atomic":          "want send or write or read or conn",
		"--op conn --calls batched": "only single calls",
		"--connections 0":           "from 1 to 20000",
		"--transport sim":           "want auto, auto:PATHS (any of shm,rdma,tcp), iwarp, shm",
		"--listen 127.0.0.1:0 --connect 127.0.0.1:1": "not both",
	} {
		r := wvsim(t.Context(), "perf "+args)
		assert.Equal(t, 2, r.status, args)
		assert.Contains(t, r.stderr, want, args)
	}
}

func TestSizesAsPeopleTypeThem(t *testing.T) {
	sizes := flagValue[list[byteSize]]{listOf(parseSize), &list[byteSize]{1}}
	require.NoError(t, sizes.Set("64, 64B,4k,4 KiB,4KB,1.5K"))
	require.NoError(t, sizes.Set("1048576,1m,1G"))
	assert.Equal(t, "64,64,4K,4K,4K,1536,1M,1M,1G", sizes.String())
}
