package endpoint_test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/tests/testnet"
)

// A Send of so many slices is copied before the transport sees it.
func TestBatchWithBadMemoryInALaterPieceEndsTheConnection(t *testing.T) {
	bad, err := syscall.Mmap(-1, 0, 4096, syscall.PROT_NONE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, syscall.Munmap(bad)) })
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		c.Passive.Recv(make([]byte, 4096))
		c.Passive.Recv(make([]byte, 4096))
		b := c.Active.NewBatch()
		b.Send([]byte{1})
		b.Send(slices.Repeat([][]byte{bad[:1]}, 2000)...)
		require.ErrorIs(t, b.Post().Await(testnet.Context(t)), cm.ErrBadMemory)
		err := c.Passive.NotifyDisconnect().Await(testnet.Context(t))
		if !c.Server.Limits().HidesCrashes {
			assert.ErrorIs(t, err, cm.ErrDisconnected)
		}
	})
}
