package sim_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/cm/sim"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	for name, config := range map[string]sim.Config{"no delay": {}, "delay": {DeviceDelay: 100 * time.Microsecond}} {
		t.Run(name, func(t *testing.T) {
			fabric := sim.NewFabric(config)
			cmtest.Run(t, cmtest.Config{Driver: fabric, Host: "127.0.0.1"})
			assert.Empty(t, fabric.Violations())
			assert.Zero(t, fabric.Stats().IDs)
		})
	}
}
