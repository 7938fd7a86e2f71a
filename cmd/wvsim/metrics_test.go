package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestServeMetrics(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	r, w := io.Pipe()
	status := make(chan int, 1)
	go func() {
		status <- run(ctx, strings.Fields("serve --transport auto:tcp --metrics 127.0.0.1:0"), w, w)
		_ = w.Close()
	}()
	stdout := bufio.NewReader(r)
	addr := readAddr(t, stdout)
	line, err := stdout.ReadString('\n')
	require.NoError(t, err)
	url, ok := strings.CutPrefix(strings.TrimSpace(line), "metrics at ")
	require.True(t, ok, line)

	require.Zero(t, wvsim(ctx, "bench --transport auto --mode async -n 7 --connect "+addr).status)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	get := func(t require.TestingT, url string) string {
		response, err := client.Get(url)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return string(body)
	}
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Contains(t, get(t, url), `wv_accepts_total{provider="wvsim",transport="auto"} 8`+"\n") // The first finds the path.
	}, 30*time.Second, 10*time.Millisecond)
	root := strings.TrimSuffix(url, "/metrics")
	assert.Contains(t, get(t, root), "worst first")
	assert.Contains(t, get(t, root+"/endpoints?format=json"), `"provider":"wvsim"`)

	stop()
	rest, _ := io.ReadAll(stdout)
	assert.Zero(t, <-status, string(rest))
}

func TestServeFailsBeforeListeningIfTheMetricsPortIsTaken(t *testing.T) {
	r := wvsim(t.Context(), "serve --metrics "+silent(t))
	assert.Equal(t, 1, r.status)
	assert.Empty(t, r.stdout)
	assert.Contains(t, r.stderr, "--metrics: listen")
}
