package mux_test

import (
	"strings"
	"testing"

	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/internal/testnet"
)

func TestConformance(t *testing.T) {
	for _, over := range testnet.Transports {
		if !strings.HasPrefix(over.Name, "mux") {
			t.Run(over.Name, func(t *testing.T) {
				cmtest.Run(t, cmtest.Config{Driver: mux.Driver{Over: over.Driver(t)}, Host: over.Host})
			})
		}
	}
}
