//go:build rdma && guest

package testnet

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/rdmacm"
)

// The guest is slow, so it runs only the transports that need it.
func init() { Transports = []Transport{guestDevice("rxe", "RXE_ADDR"), guestDevice("siw", "SIW_ADDR")} }

func guestDevice(name, variable string) Transport {
	host := os.Getenv(variable)
	return Transport{name, host, func(t testing.TB) cm.Driver {
		require.NotEmpty(t, host, "%s is not set: run this in .ci/rdma-guest", variable)
		return rdmacm.Driver{Device: name + "0"}
	}}
}
