package benchmarks

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/tools/load"
)

// BenchmarkConnect measures the cycles of "wvsim bench", async beside sync.
func BenchmarkConnect(b *testing.B) {
	for _, t := range load.Transports {
		b.Run(t.Name, func(b *testing.B) { compareModes(b, t, load.Options{}, 2000) })
		if t.Simulated {
			b.Run(t.Name+"-modelled-1ms", func(b *testing.B) { compareModes(b, t, load.Options{DeviceDelay: time.Millisecond}, 320) })
		}
	}
}

func compareModes(b *testing.B, t load.Transport, options load.Options, cycles int64) {
	mode := func(sync bool) batch {
		return func() time.Duration {
			bench := load.Bench{Driver: t.Driver(options), Config: endpoint.Config{Sync: sync}, Cycles: cycles, InFlight: 64}
			r, err := bench.Run(b.Context(), new(atomic.Int64))
			check(b, err)
			return r.Elapsed
		}
	}
	async, sync := compare(b, mode(false), mode(true))
	b.ReportMetric(float64(cycles)*1e9/async, "async-cycles/s")
	b.ReportMetric(float64(cycles)*1e9/sync, "sync-cycles/s")
	b.ReportMetric(sync/async, "async/sync-rate")
}
