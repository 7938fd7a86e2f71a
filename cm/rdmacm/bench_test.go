//go:build rdma && guest

package rdmacm_test

import (
	"os"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/load"
	"github.com/wv/wv/internal/testnet"
)

const cycles = 1000

// cmtimeSeconds returns the sum of all cmtime's steps.
func cmtimeSeconds(b *testing.B, n *testnet.Net) (seconds float64) {
	addr, port := unusedAddr(n)
	exited, stop := start(b, "cmtime -b", n.Host, "-p", port)
	awaitListener(b, n, addr)
	output := run(b, "cmtime -s", n.Host, "-p", port, "-c", strconv.Itoa(cycles))
	stop()
	exited()
	require.NotRegexp(b, "(?i)fail|error", output)
	steps := regexp.MustCompile(`(?m)^[a-z ]+: *([0-9.]+) `).FindAllStringSubmatch(output, -1)
	require.GreaterOrEqual(b, len(steps), 7, output)
	for _, step := range steps {
		ms, err := strconv.ParseFloat(step[1], 64)
		require.NoError(b, err)
		seconds += ms / 1000
	}
	return seconds
}

func wvSeconds(b *testing.B, n *testnet.Net, sync bool) float64 {
	bench := load.Bench{Driver: n.Driver, Config: endpoint.Config{Sync: sync}, Cycles: cycles, InFlight: 64, Listen: n.AnyPort()}
	r, err := bench.Run(b.Context(), new(atomic.Int64))
	require.NoError(b, err)
	require.EqualValues(b, cycles, r.Cycles)
	return r.Elapsed.Seconds()
}

// BenchmarkCyclesBesideCmtime fails if async mode is slower than cmtime, or if the
// process has come to have 64 threads. Run it with no test before it.
func BenchmarkCyclesBesideCmtime(b *testing.B) {
	n := rxe(b)
	var cmtime, async, sync float64
	for b.Loop() {
		cmtime += cmtimeSeconds(b, n)
		async += wvSeconds(b, n, false)
		sync += wvSeconds(b, n, true)
	}
	threads, err := os.ReadDir("/proc/self/task") // the runtime keeps every thread that it starts
	require.NoError(b, err)

	total := float64(b.N * cycles)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total/cmtime, "cmtime-cycles/s")
	b.ReportMetric(total/async, "async-cycles/s")
	b.ReportMetric(total/sync, "sync-cycles/s")
	b.ReportMetric(cmtime/async, "async/cmtime")
	b.ReportMetric(float64(len(threads)), "threads")
	assert.GreaterOrEqual(b, total/async, total/cmtime, "cycles a second, beside cmtime's")
	assert.Less(b, len(threads), 64, "threads")
}
