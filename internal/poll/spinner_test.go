package poll

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// wait is one whose answer takes that long. It returns how long s has polled for it.
func wait(s *Spinner, takes time.Duration) time.Duration {
	begin := time.Now()
	s.Spin(context.Background(), func() bool {
		time.Sleep(time.Microsecond)
		return false
	}, func() bool { return time.Since(begin) >= takes })
	return time.Since(begin)
}

func TestPacedTrafficIsHardlyPolled(t *testing.T) {
	fresh(t)
	synctest.Test(t, func(t *testing.T) {
		for _, pace := range []time.Duration{30 * time.Microsecond, 100 * time.Microsecond, time.Millisecond} {
			const waits = 1000
			var s Spinner
			var polled time.Duration
			for range waits {
				polled += wait(&s, pace)
			}
			assert.Less(t, polled/waits, 4*time.Microsecond, pace)
			assert.Positive(t, polled)
		}
	})
}

func TestQuickAnswersRideOutAStall(t *testing.T) {
	fresh(t)
	synctest.Test(t, func(t *testing.T) {
		var s Spinner
		for range 1000 {
			require.Positive(t, wait(&s, 2*time.Microsecond))
		}
		assert.Equal(t, time.Millisecond, wait(&s, time.Millisecond))
		assert.Less(t, wait(&s, time.Second), maxCredit)
		assert.Zero(t, wait(&s, time.Microsecond), "after a miss")
	})
}

func TestPatienceCountsFromTheLastProgress(t *testing.T) {
	fresh(t)
	synctest.Test(t, func(t *testing.T) {
		begin := time.Now()
		hit := new(Spinner).Spin(context.Background(), func() bool {
			time.Sleep(patience / 60)
			return time.Since(begin) < 10*patience
		}, never)
		assert.False(t, hit)
		assert.InDelta(t, 11*patience, time.Since(begin), float64(patience/2))
	})
}

func TestSpinStopsWhenCancelled(t *testing.T) {
	fresh(t)
	ctx, cancel := context.WithCancel(t.Context())
	hit := new(Spinner).Spin(ctx, func() bool {
		cancel()
		return true
	}, never)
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
	s.Spin(context.Background(), never, ran.Load)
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
				new(Spinner).Spin(context.Background(), nest, always)
			}
			return true
		}
		new(Spinner).Spin(context.Background(), nest, always)
		assert.Equal(t, count-1, spinning)
	}
}

func TestSharedSpinnerHasOneWaiter(t *testing.T) {
	fresh(t)
	var s Spinner
	assert.True(t, s.Spin(context.Background(), func() bool {
		assert.False(t, s.Spin(context.Background(), always, always))
		return true
	}, always))
}
