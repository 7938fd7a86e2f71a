package crash

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOnlyNoFlushUsesADestroyedID(t *testing.T) {
	for _, mode := range []Mode{NoFlush, Sync, Flush} {
		t.Run(string(mode), func(t *testing.T) {
			r, err := Run(t.Context(), mode, 2000, new(atomic.Int64))
			require.NoError(t, err)
			assert.EqualValues(t, 2000, r.Trials)
			assert.Positive(t, r.FreeWon)
			assert.Equal(t, mode == NoFlush, r.UseAfterDestroy > 0)
		})
	}
}

func TestCrashRacesBothConnectAndAccept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := Run(t.Context(), NoFlush, 2, new(atomic.Int64))
		require.NoError(t, err)
		assert.Equal(t, Result{Mode: NoFlush, Trials: 2, FreeWon: 2, UseAfterDestroy: 2}, r)
	})
}

func TestCrashInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), Delay)
		defer cancel()
		r, err := Run(ctx, Flush, math.MaxInt32, new(atomic.Int64))
		require.NoError(t, err)
		assert.Positive(t, r.Trials)
	})
}

func TestCrashVerdict(t *testing.T) {
	trapped := []error{errors.New("trapped")}
	assert.ErrorIs(t, Result{Mode: Flush, Trials: 9, UseAfterDestroy: 1}.verdict(trapped), trapped[0])
	assert.ErrorContains(t, Result{Mode: Flush, Trials: 9, Leaked: 1}.verdict(nil), "leaked")
	assert.ErrorContains(t, Result{Mode: NoFlush, Trials: 9}.verdict(nil), "none of 9 trials")
	assert.NoError(t, Result{Mode: NoFlush, Interrupted: true}.verdict(nil))
}
