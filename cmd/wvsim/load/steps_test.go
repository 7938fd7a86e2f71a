package load

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/meter"
)

func TestStepsShowWhatOverlaps(t *testing.T) {
	const ms = meter.Micros(time.Millisecond)
	for inCaller, want := range map[bool][]Step{
		false: {{"connect", 8, 2 * ms, 2 * ms, 2 * ms, 2 * ms / 8}, {"accept", 8, ms, ms, ms, ms / 8}},
		true:  {{"connect", 8, 9 * ms, 2 * ms, 2 * ms, 9 * ms / 8}, {"accept", 8, 8 * ms, ms, ms, ms}},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := Bench{Driver: sim.NewFabric(sim.Config{DeviceDelay: time.Millisecond}), Config: endpoint.Config{Sync: inCaller}, InFlight: 8}
			steps, err := b.Steps(t.Context())
			require.NoError(t, err)
			require.Len(t, steps, 5)
			assert.Equal(t, want, steps[1:3])
		})
	}
}

func TestStepsReportAFailure(t *testing.T) {
	for _, call := range []sim.Call{sim.Listen, sim.NewID, sim.Connect, sim.Accept} {
		fabric := sim.NewFabric(sim.Config{})
		fabric.Fail(call, cm.ErrLimit)
		_, err := Bench{Driver: fabric, InFlight: 8}.Steps(t.Context())
		assert.Error(t, err, call)
		assert.Empty(t, fabric.Violations())
	}
}
