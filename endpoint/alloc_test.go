package endpoint_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

var unlimited = endpoint.Config{MaxRegistered: math.MaxInt64}

func TestNetHugeAllocIsAnError(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, unlimited)
		for _, size := range []int64{1 << 40, 1 << 46, 1 << 48, 1 << 60, math.MaxInt64 - 1<<20, math.MaxInt64} {
			r, err := p.Alloc(int(min(size, math.MaxInt)), cm.Local)
			require.ErrorIs(t, err, cm.ErrLimit, "%d bytes", size)
			assert.Nil(t, r)
		}
		assert.Zero(t, p.Stats().Alive)

		r, err := p.Alloc(2<<20, cm.Local)
		require.NoError(t, err)
		same(t, make([]byte, 2<<20), r.Bytes())
		require.NoError(t, r.Close())
	})
}
