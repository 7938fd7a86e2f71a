//go:build rdma && guest

package rdmacm_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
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
	last := c.Passive.Send([]byte("last")) // If it passed the binds, they would wait for its receive.

	first, second := c.Active.Recv(make([]byte, 8)), c.Active.Recv(make([]byte, 8))
	require.NoError(t, second.Wait(testnet.Context(t)))
	got := make([]byte, len(memory))
	reads := c.Active.NewBatch()
	for i := len(grants) - 1; i > 0; i-- {
		reads.Read(got[i:i+1], grants[i].Remote())
	}
	require.NoError(t, reads.Post().Wait(testnet.Context(t)))
	require.Equal(t, memory[1:], got[1:])
	require.NoError(t, first.Wait(testnet.Context(t)))
	require.NoError(t, waiting.Wait(testnet.Context(t)))
	require.NoError(t, keys.Wait(testnet.Context(t)))
	require.NoError(t, c.Active.Recv(make([]byte, 8)).Wait(testnet.Context(t)))
	require.NoError(t, last.Wait(testnet.Context(t)))
	require.ErrorIs(t, c.Active.Read(make([]byte, 1), grants[0].Remote()).Wait(testnet.Context(t)), cm.ErrAccess)
}

// The device is given a few binds at a time, so the last of many would still be waiting when the
// peer uses its key, if the handshake went ahead without it.
func TestLastOfManyEarlyGrantsWorksAtOnce(t *testing.T) {
	c, ctx := rxe(t).Pair(t), testnet.Context(t)
	region, err := c.Client.Register([]byte("early"), cm.Local)
	require.NoError(t, err)
	active, err := c.Client.NewEndpoint()
	require.NoError(t, err)
	var last *endpoint.Grant
	for range 1000 {
		last, err = region.Grant(active, 0, 5, cm.RemoteRead)
		require.NoError(t, err)
	}
	connect := active.Connect(c.Listener.Addr().String(), cm.Params{})
	passive, err := c.Listener.GetRequest(ctx)
	require.NoError(t, err)
	require.NoError(t, passive.Accept(cm.Params{}).Wait(ctx))

	got := make([]byte, 5)
	require.NoError(t, passive.Read(got, last.Remote()).Wait(ctx))
	require.Equal(t, "early", string(got))
	require.NoError(t, connect.Wait(ctx))
}

// If a later kernel tells the sender, the quirk needs a release from which it no longer holds.
func TestRxeAcknowledgesAnInvalidationThatItRefuses(t *testing.T) {
	c, ctx := rxe(t).Pair(t), testnet.Context(t)
	require.True(t, c.Client.Limits().HidesBadInvalidation)
	region, err := c.Server.Register(make([]byte, 8), cm.Local)
	require.NoError(t, err)
	grant, err := region.Grant(c.Passive, 0, 8, cm.RemoteRead)
	require.NoError(t, err)
	require.NoError(t, grant.Close())

	receive, batch := c.Passive.Recv(make([]byte, 8)), c.Active.NewBatch()
	batch.SendInvalidate(grant.Remote().Key, []byte("done"))
	require.NoError(t, batch.Post().Wait(ctx))
	require.NoError(t, c.Active.Flush().Wait(ctx))
	require.ErrorIs(t, receive.Wait(ctx), cm.ErrAccess)
	require.ErrorIs(t, c.Passive.NotifyDisconnect().Wait(ctx), cm.ErrAccess)
	require.NoError(t, c.Active.NotifyDisconnect().Wait(ctx))
}
