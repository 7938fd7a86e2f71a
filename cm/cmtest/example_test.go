package cmtest_test

import (
	"testing"

	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/cm/sim"
)

func ExampleRun() {
	// In a transport's tests, this is func TestConformance.
	_ = func(t *testing.T) {
		cmtest.Run(t, cmtest.Config{Driver: sim.NewFabric(sim.Config{}), Host: "127.0.0.1"})
	}
}
