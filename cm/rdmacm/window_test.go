//go:build rdma && guest

package rdmacm_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/testnet"
)

// If Close waited for the bind it would hang, and if a bind that it has freed were posted, the
// connection would end. There are more grants than the device is given at once.
func TestGrantsBehindASendThatWaits(t *testing.T) {
	c, memory := rxe(t).Pair(t), []byte("0123456789abcdef")
	region, err := c.Server.Register(memory, cm.Local)
	require.NoError(t, err)
	waiting := c.Passive.Send([]byte("first"))
	grants := make([]*endpoint.Grant, len(memory))
	for i := range grants {
		grants[i], err = region.Grant(c.Passive, i, i+1, cm.RemoteRead)
		require.NoError(t, err)
	}
	require.NoError(t, grants[0].Close())
	keys := c.Passive.Send([]byte("keys"))

	first, second := c.Active.Recv(make([]byte, 8)), c.Active.Recv(make([]byte, 8))
	require.NoError(t, second.Wait(testnet.Context(t)))
	for i := len(grants) - 1; i > 0; i-- {
		got := make([]byte, 1)
		require.NoError(t, c.Active.Read(got, grants[i].Remote()).Wait(testnet.Context(t)))
		require.Equal(t, memory[i], got[0])
	}
	require.NoError(t, first.Wait(testnet.Context(t)))
	require.NoError(t, waiting.Wait(testnet.Context(t)))
	require.NoError(t, keys.Wait(testnet.Context(t)))
	require.ErrorIs(t, c.Active.Read(make([]byte, 1), grants[0].Remote()).Wait(testnet.Context(t)), cm.ErrAccess)
}
