package load

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyNoFlushUsesADestroyedID(t *testing.T) {
	for _, crash := range Crashes {
		t.Run(crash.Name, func(t *testing.T) {
			r, err := crash.Run(t.Context(), 2000, new(atomic.Int64))
			require.NoError(t, err)
			assert.EqualValues(t, 2000, r.Trials)
			assert.Positive(t, r.FreeWon)
			assert.Equal(t, crash.NoFlush, r.UseAfterDestroy > 0)
		})
	}
}

func TestCrashRacesBothConnectAndAccept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := Crash{NoFlush: true}.Run(t.Context(), 2, new(atomic.Int64))
		require.NoError(t, err)
		assert.Equal(t, CrashResult{Trials: 2, FreeWon: 2, UseAfterDestroy: 2}, r)
	})
}

func TestCrashInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), CrashDelay)
		defer cancel()
		r, err := Crash{}.Run(ctx, math.MaxInt32, new(atomic.Int64))
		require.NoError(t, err)
		assert.Positive(t, r.Trials)
	})
}

func TestCrashVerdict(t *testing.T) {
	trapped := []error{errors.New("trapped")}
	assert.ErrorIs(t, Crash{}.verdict(CrashResult{Trials: 9, UseAfterDestroy: 1}, 9, trapped), trapped[0])
	assert.ErrorContains(t, Crash{}.verdict(CrashResult{Trials: 9, Leaked: 1}, 9, nil), "leaked")
	assert.ErrorContains(t, Crash{NoFlush: true}.verdict(CrashResult{Trials: 9}, 9, nil), "none of 9 trials")
	assert.NoError(t, Crash{NoFlush: true}.verdict(CrashResult{}, 9, nil), "interrupted")
}
