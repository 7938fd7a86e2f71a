package poll

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// skipped returns how many waits go by before s polls. That spin is a hit, or else lasts as
// long as s has patience.
func skipped(t *testing.T, s *Spinner, hit bool) (waits int) {
	for polled := false; ; waits++ {
		require.LessOrEqual(t, waits, maxSkips, "it never polls again")
		got := s.Spin(func() bool {
			polled = true
			time.Sleep(patience / 4)
			return false
		}, func() bool { return hit }, nil)
		require.Equal(t, polled && hit, got)
		if polled {
			return waits
		}
	}
}

func TestMissesBackOffAndHitsRecover(t *testing.T) {
	fresh(t)
	synctest.Test(t, func(t *testing.T) {
		var s Spinner
		var skips []int
		for range 14 {
			skips = append(skips, skipped(t, &s, false))
		}
		assert.IsNonDecreasing(t, skips)
		assert.Equal(t, []int{0, maxSkips}, []int{skips[0], skips[len(skips)-1]})
		for range 14 {
			skipped(t, &s, true)
		}
		skipped(t, &s, false)
		assert.Zero(t, skipped(t, &s, true))
	})
}

func TestPatienceCountsFromTheLastProgress(t *testing.T) {
	fresh(t)
	synctest.Test(t, func(t *testing.T) {
		begin := time.Now()
		hit := new(Spinner).Spin(func() bool {
			time.Sleep(patience / 50)
			return time.Since(begin) < 10*patience
		}, never, nil)
		assert.False(t, hit)
		assert.InDelta(t, 11*patience, time.Since(begin), float64(patience/2))
	})
}

func TestSpinStopsWhenCancelled(t *testing.T) {
	fresh(t)
	cancel := make(chan struct{})
	hit := new(Spinner).Spin(func() bool {
		close(cancel)
		return true
	}, never, cancel)
	assert.False(t, hit)
}

// The runtime moves a goroutine that a running one has readied only after some microseconds, and
// only to an idle processor. Here there is none.
func TestReadiedGoroutineRunsBetweenPolls(t *testing.T) {
	fresh(t)
	processors(t, 1)
	var ran atomic.Bool
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { ran.Store(true) })
	s := Spinner{spare: 1}
	s.Spin(never, ran.Load, nil)
	assert.True(t, ran.Load())
}

func TestOneProcessorIsLeftAlone(t *testing.T) {
	for _, count := range []int{1, 2, 4} {
		fresh(t)
		processors(t, count)
		spinning := 0
		var nest func() bool
		nest = func() bool {
			if spinning++; spinning <= count {
				new(Spinner).Spin(nest, always, nil)
			}
			return true
		}
		new(Spinner).Spin(nest, always, nil)
		assert.Equal(t, count-1, spinning)
	}
}

func TestSharedSpinnerHasOneWaiter(t *testing.T) {
	fresh(t)
	var s Spinner
	assert.True(t, s.Spin(func() bool {
		assert.False(t, s.Spin(always, always, nil))
		return true
	}, always, nil))
}
