package gate_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/internal/gate"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestIdleGateClosesAtOnce(t *testing.T) {
	var g gate.Gate
	require.True(t, g.Enter())
	assert.True(t, g.Busy())
	g.Leave()
	g.Close()
	g.Wait()
	assert.False(t, g.Enter())
	assert.False(t, g.Busy())
}

func TestWaitReturnsWithTheLastLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g gate.Gate
		const users = 3
		for range users {
			require.True(t, g.Enter())
		}
		var returned atomic.Bool
		go func() {
			g.Close()
			g.Wait()
			returned.Store(true)
		}()
		for range users {
			synctest.Wait()
			require.False(t, g.Enter())
			synctest.Wait()
			require.False(t, returned.Load())
			g.Leave()
		}
		synctest.Wait()
		assert.True(t, returned.Load())
	})
}

func TestLeaveBetweenCloseAndWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g gate.Gate
		require.True(t, g.Enter())
		g.Close()
		g.Leave()
		require.False(t, g.Enter()) // must not block, although nobody takes the signal
		g.Wait()
		assert.False(t, g.Busy())
	})
}

// The race detector also sees a use that Wait does not follow.
func TestNoUseOverlapsTheTeardown(t *testing.T) {
	for range 300 {
		var g gate.Gate
		var users sync.WaitGroup
		started, destroyed := make(chan struct{}, 3), false
		for range cap(started) {
			users.Go(func() {
				started <- struct{}{}
				for i := 0; i < 200 && g.Enter(); i++ {
					assert.False(t, destroyed)
					g.Leave()
				}
			})
		}
		<-started
		g.Close()
		g.Wait()
		destroyed = true
		users.Wait()
	}
}

func TestUncontendedGateAllocatesNothing(t *testing.T) {
	gates := make([]gate.Gate, 11)
	assert.Zero(t, testing.AllocsPerRun(len(gates)-1, func() {
		g := &gates[0]
		gates = gates[1:]
		g.Enter()
		g.Leave()
		g.Close()
		g.Wait()
	}))
}
