package benchmarks

import (
	"testing"
	"time"

	"github.com/wv/wv/internal/tools/load"
	"github.com/wv/wv/internal/tools/stress"
)

// BenchmarkBurst measures simultaneous Connects beside a tenth as many: 100,000 on sim
// and 8,000 elsewhere, which takes 16,000 descriptors. The aim is no ratio over 12. A
// small burst hardly wakes the garbage collector, so GOGC=off shows what is due to that.
func BenchmarkBurst(b *testing.B) {
	for _, t := range load.Transports {
		burst := stress.Burst{Driver: t.Driver(load.Options{}), Listen: "127.0.0.1:0", Connects: 8000}
		if t.Simulated {
			burst.Connects = 100_000
		}
		b.Run(t.Name+"/accepted", func(b *testing.B) { compareSizes(b, burst) })
		burst.Unanswered = true
		b.Run(t.Name+"/pending", func(b *testing.B) { compareSizes(b, burst) })
	}
}

func compareSizes(b *testing.B, burst stress.Burst) {
	var large, small stress.BurstResult
	size := func(connects int, sum *stress.BurstResult) batch {
		burst, warm := burst, false
		burst.Connects = connects
		return func() time.Duration {
			r, err := burst.Run(b.Context())
			check(b, err)
			if warm {
				sum.Bytes += r.Bytes
				sum.Close += r.Close
			}
			warm = true
			return r.Connect
		}
	}
	largeNs, smallNs := compare(b, size(burst.Connects, &large), size(burst.Connects/10, &small))
	b.ReportMetric(largeNs/1e6, "connect-ms")
	b.ReportMetric(large.Close.Seconds()*1e3/float64(b.N), "close-ms")
	b.ReportMetric(float64(large.Bytes)/float64(b.N*burst.Connects), "B/connect")
	b.ReportMetric(largeNs/smallNs, "10x-connect-time")
	b.ReportMetric(float64(large.Close)/float64(small.Close), "10x-close-time")
	b.ReportMetric(float64(large.Bytes)/float64(small.Bytes), "10x-memory")
}
