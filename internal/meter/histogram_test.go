package meter

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestHistogramAgreesWithSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var h Histogram
	assert.Zero(t, h.Quantile(0.5))
	all := []time.Duration{0, math.MaxInt64}
	for range 9998 {
		all = append(all, time.Duration(random.Int64()>>random.IntN(63)))
	}
	for _, d := range all {
		h.Add(d)
	}
	slices.Sort(all)
	for percent := 1; percent <= 100; percent++ {
		q := float64(percent) / 100
		want := float64(all[int(math.Ceil(q*float64(len(all))))-1])
		assert.InDelta(t, want, float64(h.Quantile(q)), want*0.004, "p%d", percent)
	}
}
