package benchmarks

import (
	"errors"
	"flag"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// burstCost is what a burst cost, at both ends together.
type burstCost struct {
	connect time.Duration // until all were established or, if unanswered, issued
	bytes   int64         // in use at that moment
	close   time.Duration // of the client's provider and then the server's
}

// burst issues many Connects at once, from one goroutine and with default settings. Each must
// succeed or, if the server answers none, last until Close.
func burst(t testing.TB, n *testnet.Net, count int, answered bool) (cost burstCost) {
	ctx, before := testnet.Context(t), memory()
	client, server := n.Provider(t, endpoint.Config{}), n.Provider(t, endpoint.Config{})
	ln := n.Listen(t, server)

	begin := time.Now()
	accepted := make(chan error, 1)
	go func() {
		var accepts []*irp.Request
		for answered && len(accepts) < count {
			ep, err := ln.GetRequest(ctx)
			if err != nil {
				accepted <- err
				return
			}
			accepts = append(accepts, ep.Accept(cm.Params{}))
		}
		accepted <- irp.WaitAll(ctx, accepts...)
	}()
	connects, addr := make([]*irp.Request, count), ln.Addr().String()
	for i := range connects {
		connects[i] = newEndpoint(t, client).Connect(addr, cm.Params{})
	}
	if answered {
		require.NoError(t, irp.WaitAll(ctx, connects...))
	}
	require.NoError(t, <-accepted)
	cost.connect, cost.bytes = time.Since(begin), memory()-before
	if !answered {
		require.Equal(t, count, client.Stats().Requests, "pending Connects")
	}

	begin = time.Now()
	require.NoError(t, errors.Join(client.Close(), server.Close()))
	cost.close = time.Since(begin)
	return cost
}

// memory returns the bytes of the process's live heap and stacks.
func memory() int64 {
	runtime.GC()
	runtime.GC() // the second empties each sync.Pool
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

func sizeOn(n *testnet.Net, onSim, elsewhere int) int {
	if _, ok := n.Driver.(*sim.Fabric); ok {
		return onSim
	}
	return elsewhere
}

var full = flag.Bool("full", false, "test bursts of the benchmark's sizes")

// The small sizes are over MaxHandshakes, and on sim over Backlog too.
func TestSimultaneousConnects(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		for _, answered := range []bool{true, false} {
			if *full {
				assert.Less(t, burst(t, n, sizeOn(n, 100_000, 8000), answered).close, 2*time.Second)
			} else {
				burst(t, n, sizeOn(n, 5000, 200), answered)
			}
		}
	})
}

// BenchmarkBurst measures simultaneous Connects beside a tenth as many: 100,000 on sim
// and 8,000 elsewhere, which takes 16,000 descriptors. The aim is no ratio over 12. A
// small burst hardly wakes the garbage collector, so GOGC=off shows what is due to that.
func BenchmarkBurst(b *testing.B) {
	for _, transport := range testnet.Transports {
		if !slices.Contains([]string{"sim", "iwarp", "shm"}, transport.Name) {
			continue
		}
		b.Run(transport.Name+"/accepted", func(b *testing.B) { compareSizes(b, transport.Net(b), true) })
		b.Run(transport.Name+"/pending", func(b *testing.B) { compareSizes(b, transport.Net(b), false) })
	}
}

func compareSizes(b *testing.B, n *testnet.Net, answered bool) {
	var large, small burstCost
	size := func(count int, sum *burstCost) batch {
		warm := false
		return func() time.Duration {
			cost := burst(b, n, count, answered)
			if warm {
				sum.bytes += cost.bytes
				sum.close += cost.close
			}
			warm = true
			return cost.connect
		}
	}
	count := sizeOn(n, 100_000, 8000)
	largeNs, smallNs := compare(b, size(count, &large), size(count/10, &small))
	b.ReportMetric(largeNs/1e6, "connect-ms")
	b.ReportMetric(large.close.Seconds()*1e3/float64(b.N), "close-ms")
	b.ReportMetric(float64(large.bytes)/float64(b.N*count), "B/connect")
	b.ReportMetric(largeNs/smallNs, "10x-connect-time")
	b.ReportMetric(float64(large.close)/float64(small.close), "10x-close-time")
	b.ReportMetric(float64(large.bytes)/float64(small.bytes), "10x-memory")
}
