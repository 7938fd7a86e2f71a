//go:build !race

package endpoint_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// It has one goroutine, and would take half a minute under the race detector.
func TestSimPastMaxPendingTheConnectionEnds(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		fabric := testnet.Fabric(t, sim.Config{})
		c := (&testnet.Net{Driver: fabric, Host: "server"}).Pair(t)
		stall, notice := fabric.Stall(), c.Passive.Recv(nil)
		var last *irp.Request
		for range endpoint.MaxPending {
			last = c.Active.Write(nil, cm.Remote{})
		}
		require.ErrorIs(t, last.Err(), irp.ErrPending)
		over := c.Active.Write(nil, cm.Remote{})
		synctest.Wait()
		stall.Clear()
		for _, req := range []*irp.Request{over, last, c.Active.Send(nil), c.Active.NotifyDisconnect()} {
			require.ErrorIs(t, req.Err(), cm.ErrLimit)
			require.ErrorIs(t, req.Err(), cm.ErrDisconnected)
		}
		require.Error(t, result(t, notice))
	})
}
