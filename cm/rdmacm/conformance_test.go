//go:build rdma && guest

package rdmacm_test

import (
	"testing"

	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/internal/testnet"
)

func TestConformance(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		cmtest.Run(t, cmtest.Config{Driver: n.Driver, Host: n.Host, Timeout: 8e9})
	})
}
