package meter

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// Each power of two has 1<<precision buckets, so a quantile is within 0.4%.
const precision = 7

// Histogram counts durations in a fixed amount of memory, from many goroutines.
type Histogram struct {
	buckets [(64 - precision) << precision]atomic.Int64
}

// Add counts d, which is not negative.
func (h *Histogram) Add(d time.Duration) {
	shift := max(bits.Len64(uint64(d))-precision-1, 0)
	h.buckets[shift<<precision+int(d>>shift)].Add(1)
}

// Quantile returns the duration that the share q of all don't exceed, or 0 if
// there are none.
func (h *Histogram) Quantile(q float64) Micros {
	var total int64
	for i := range h.buckets {
		total += h.buckets[i].Load()
	}
	rank := int64(math.Ceil(q * float64(total)))
	for i := range h.buckets {
		if rank -= h.buckets[i].Load(); rank <= 0 {
			shift := max(i>>precision-1, 0)
			return Micros(i-shift<<precision)<<shift + 1<<shift/2
		}
	}
	return 0
}
