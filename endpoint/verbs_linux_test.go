package endpoint_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func TestNetAtomicOnBadMemoryIsAnError(t *testing.T) {
	eachThat(t, hasAtomics, func(t *testing.T, c testnet.Pair) {
		region, err := c.Server.Register(testnet.Truncated(t, 8), cm.RemoteAtomic)
		if errors.Is(err, cm.ErrBadMemory) {
			t.Skip("a device pins its memory, and so finds the fault at once")
		}
		require.NoError(t, err)
		require.ErrorIs(t, result(t, post(c.Active, func(b *endpoint.Batch) { b.FetchAdd(region.Remote(), 1, nil) })), cm.ErrBadMemory)
		require.NoError(t, region.Close())
	})
}
