//go:build rdma && guest

package rdmacm_test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

const (
	messageSize = 64
	batchSize   = 32
	// echoAddr, set in the environment, makes the test binary the benchmark's server.
	echoAddr = "WV_TEST_ECHO_ADDR"
)

func roundTrips() int { return scaled(3000) }
func writes() int     { return scaled(500) * batchSize }

// perftest runs one of its programs as server and client, and returns a column of the result.
func perftest(b *testing.B, n *testnet.Net, program string, count, column int) float64 {
	_, port := unusedAddr(n)
	line := []string{program, "-F -d", deviceOf(n), "-s", strconv.Itoa(messageSize), "-n", strconv.Itoa(count), "-p", port}
	exited, _ := start(b, line...)
	require.Eventually(b, func() bool { return run(b, "ss -Hltn sport", port) != "" }, testnet.Patience, 20*time.Millisecond)
	output := run(b, append(line, n.Host)...)
	exited()
	result := strings.Fields(regexp.MustCompile(`(?m)^ *` + strconv.Itoa(messageSize) + `\s.*`).FindString(output))
	require.Greater(b, len(result), column, output)
	value, err := strconv.ParseFloat(result[column], 64)
	require.NoError(b, err)
	return value
}

// serveEchoes serves one connection, and offers it memory for its Writes.
func serveEchoes(b *testing.B, n *testnet.Net, addr string) {
	p, ctx := n.Provider(b, defaults), b.Context()
	l, err := p.Listen(addr)
	require.NoError(b, err)
	ep, err := l.GetRequest(testnet.Context(b))
	require.NoError(b, err)
	key, err := alloc(b, p, messageSize, cm.RemoteWrite).Remote().MarshalBinary()
	require.NoError(b, err)
	buffers := alloc(b, p, 2*messageSize, cm.Local).Bytes()
	this, next := buffers[:messageSize], buffers[messageSize:]
	recv := ep.Recv(this)
	require.NoError(b, ep.Accept(cm.Params{PrivateData: key}).Wait(ctx))
	for recv.Wait(ctx) == nil {
		recv = ep.Recv(next)
		if err := ep.Send(this).Wait(ctx); err != nil {
			break
		}
		this, next = next, this
	}
}

func roundTripRate(b *testing.B, ep *endpoint.Endpoint, buffers []byte) float64 {
	ctx, began := b.Context(), time.Now()
	for range roundTrips() {
		recv, send := ep.Recv(buffers[messageSize:]), ep.Send(buffers[:messageSize])
		if err := irp.WaitAll(ctx, send, recv); err != nil {
			b.Fatal(err)
		}
	}
	return float64(roundTrips()) / time.Since(began).Seconds()
}

// writeRate keeps two batches in flight.
func writeRate(b *testing.B, ep *endpoint.Endpoint, piece []byte, to cm.Remote) float64 {
	batches := [...]*endpoint.Batch{ep.NewBatch(), ep.NewBatch()}
	var posted [len(batches)]*irp.Request
	ctx, began := b.Context(), time.Now()
	for i := range writes() / batchSize {
		i %= len(batches)
		if posted[i] != nil {
			require.NoError(b, posted[i].Wait(ctx))
		}
		for range batchSize {
			batches[i].Write(piece, to)
		}
		posted[i] = batches[i].Post()
	}
	require.NoError(b, irp.WaitAll(ctx, posted[:]...))
	return float64(writes()) / time.Since(began).Seconds()
}

// BenchmarkRatesBesidePerftest takes turns with perftest, each with its server in a second
// process. It reports medians over the rounds, and logs every round.
func BenchmarkRatesBesidePerftest(b *testing.B) {
	n := rxe(b)
	if addr := os.Getenv(echoAddr); addr != "" {
		serveEchoes(b, n, addr)
		b.SkipNow()
	}
	addr, _ := unusedAddr(n)
	server := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^$", "-test.bench=^"+b.Name()+"$")
	server.Env = append(os.Environ(), echoAddr+"="+addr)
	require.NoError(b, server.Start())
	b.Cleanup(func() { _ = server.Wait() }) // reports the signal, if it had not ended by itself
	awaitListener(b, n, addr)
	p := n.Provider(b, defaults)
	ep, err := p.Dial(testnet.Context(b), addr, cm.Params{})
	require.NoError(b, err)
	var remote cm.Remote
	require.NoError(b, remote.UnmarshalBinary(ep.PrivateData()))
	buffers := alloc(b, p, 2*messageSize, cm.Local).Bytes()
	roundTripRate(b, ep, buffers) // pages the code in

	const averageMicroseconds, millionsPerSecond = 5, 4 // perftest's columns; a latency is one way
	figures := map[string][]float64{}
	for b.Loop() {
		theirTrips := 1e6 / 2 / perftest(b, n, "ib_send_lat -e", roundTrips(), averageMicroseconds)
		ourTrips := roundTripRate(b, ep, buffers)
		theirWrites := 1e6 * perftest(b, n, "ib_write_bw", writes(), millionsPerSecond)
		ourWrites := writeRate(b, ep, buffers[:messageSize], remote)
		b.Logf("round trips/s: %.0f beside %.0f; Writes/s: %.0f beside %.0f", ourTrips, theirTrips, ourWrites, theirWrites)
		for unit, value := range map[string]float64{
			"trips/s": ourTrips, "trips/ib_send_lat": ourTrips / theirTrips,
			"writes/s": ourWrites, "writes/ib_write_bw": ourWrites / theirWrites,
		} {
			figures[unit] = append(figures[unit], value)
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range figures {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
	assert.NoError(b, ep.Disconnect().Wait(b.Context()))
}
