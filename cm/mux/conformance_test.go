package mux_test

import (
	"strings"
	"testing"

	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/tests/testnet"
)

// eachCarrier runs test on mux over each other transport.
func eachCarrier(t *testing.T, test func(*testing.T, *testnet.Net)) {
	for _, over := range testnet.Transports {
		if !strings.HasPrefix(over.Name, "mux") {
			t.Run(over.Name, func(t *testing.T) {
				test(t, &testnet.Net{Driver: mux.Driver{Over: over.Driver(t)}, Host: over.Host})
			})
		}
	}
}

func TestConformance(t *testing.T) {
	eachCarrier(t, func(t *testing.T, n *testnet.Net) {
		t.Parallel()
		cmtest.Run(t, cmtest.Config{Driver: n.Driver, Host: n.Host})
	})
}
