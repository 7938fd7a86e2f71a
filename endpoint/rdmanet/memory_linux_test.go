package rdmanet

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/tests/testnet"
)

func TestBadMemoryFailsOnlyTheCall(t *testing.T) {
	bad := testnet.Truncated(t, 8)
	k, a, b := pipe(t, simNet(t))
	_, err := k.dial(t, bad)
	require.ErrorIs(t, err, cm.ErrBadMemory)
	_, err = a.Write(bad)
	require.ErrorIs(t, err, cm.ErrBadMemory)
	write(t, a, []byte("good"))
	_, err = b.Read(bad)
	require.ErrorIs(t, err, cm.ErrBadMemory)

	got := make([]byte, 8)
	n, err := b.Read(got)
	require.NoError(t, err)
	assert.Equal(t, "good", string(got[:n]))
}
