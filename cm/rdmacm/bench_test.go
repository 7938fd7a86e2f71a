//go:build rdma && guest

package rdmacm_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/load"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

// scaled returns a benchmark's count. With -short it is enough to show that the benchmark works,
// and too little for a figure.
func scaled(count int) int {
	if testing.Short() {
		return count / 5
	}
	return count
}

func cycles() int { return scaled(1000) }

// cmtimeSeconds returns the sum of all cmtime's steps.
func cmtimeSeconds(b *testing.B, n *testnet.Net) (seconds float64) {
	addr, port := unusedAddr(n)
	exited, stop := start(b, "cmtime -b", n.Host, "-p", port)
	awaitListener(b, n, addr)
	output := run(b, "cmtime -s", n.Host, "-p", port, "-c", strconv.Itoa(cycles()))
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

// serverMode, set in the environment, makes the test binary the benchmark's server.
const serverMode = "WV_TEST_SERVER_MODE"

// serveCycles runs until its process is killed.
func serveCycles(b *testing.B, n *testnet.Net, mode, addr string) {
	l, err := n.Provider(b, endpoint.Config{Sync: mode == "sync"}).Listen(addr)
	require.NoError(b, err)
	for {
		ep, err := l.GetRequest(testnet.Context(b))
		require.NoError(b, err)
		ep.Accept(cm.Params{PrivateData: ep.PrivateData()})
		ep.NotifyDisconnect().OnComplete(func(error) { ep.Free() })
	}
}

// wvSeconds has its server in another process, as cmtime does. The time covers the cycles
// and the client's Open and Close, so every queue pair of the client is made and destroyed
// within it. It also returns the higher of the two processes' thread counts; the runtime
// keeps every thread that it starts.
func wvSeconds(b *testing.B, n *testnet.Net, mode string) (seconds float64, threads int) {
	addr, _ := unusedAddr(n)
	server := exec.Command(os.Args[0], "-test.run=^$", "-test.bench=CyclesBesideCmtime")
	server.Env = append(os.Environ(), serverMode+"="+mode+" "+addr)
	require.NoError(b, server.Start())
	defer func() {
		assert.NoError(b, server.Process.Kill())
		_ = server.Wait() // reports the signal
	}()
	awaitListener(b, n, addr)

	bench := load.Bench{Driver: n.Driver, Config: endpoint.Config{Sync: mode == "sync"}, InFlight: 64, Connect: addr}
	idle := countResources(b, n).QP
	for _, bench.Cycles = range []int64{int64(cycles() / 10), int64(cycles())} { // the first run pages the code in
		// The server must have finished with the last run.
		require.Eventually(b, func() bool { return countResources(b, n).QP <= idle }, testnet.Patience, 200*time.Millisecond)
		began := time.Now()
		r, err := bench.Run(b.Context(), new(atomic.Int64))
		seconds = time.Since(began).Seconds()
		require.NoError(b, err)
		require.Equal(b, bench.Cycles, r.Cycles)
	}
	for _, pid := range []int{os.Getpid(), server.Process.Pid} {
		tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		require.NoError(b, err)
		threads = max(threads, len(tasks))
	}
	return seconds, threads
}

// BenchmarkCyclesBesideCmtime reports the connection rates, and fails if a process
// has come to have 64 threads. Run it with no test before it.
func BenchmarkCyclesBesideCmtime(b *testing.B) {
	n := rxe(b)
	if mode, addr, ok := strings.Cut(os.Getenv(serverMode), " "); ok {
		serveCycles(b, n, mode, addr)
	}
	seconds, threads := map[string]float64{}, 0
	for b.Loop() {
		seconds["cmtime"] += cmtimeSeconds(b, n)
		for _, mode := range []string{"async", "sync"} {
			s, t := wvSeconds(b, n, mode)
			seconds[mode], threads = seconds[mode]+s, max(threads, t)
		}
	}
	rates := map[string]float64{}
	for name, s := range seconds {
		rates[name] = float64(b.N*cycles()) / s
		b.ReportMetric(rates[name], name+"-cycles/s")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rates["async"]/rates["cmtime"], "async/cmtime")
	b.ReportMetric(float64(threads), "threads")
	assert.Less(b, threads, 64, "threads")
}
