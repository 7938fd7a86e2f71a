package chunks

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

func TestBytesComeOutAsTheyWentInAndTheirMemoryIsCounted(t *testing.T) {
	budget, random := cm.NewBudget(1<<30), rand.NewChaCha8([32]byte{1})
	account, sizes := budget.NewAccount(), rand.New(random)
	var q Queue
	var model bytes.Buffer
	for range 2000 {
		b := make([]byte, sizes.IntN(1<<sizes.IntN(18)))
		if sizes.IntN(2) == 0 {
			_, _ = random.Read(b)
			model.Write(b)
			require.NoError(t, q.Write(b, account))
		} else {
			n, err := q.Read(b)
			require.NoError(t, err)
			require.True(t, bytes.Equal(model.Next(len(b)), b[:n]))
		}
		require.Equal(t, model.Len(), q.Len())
		require.GreaterOrEqual(t, budget.Held(), int64(q.Len()))
	}
	q.Clear()
	assert.Zero(t, budget.Held())
}

func TestMemoryIsInProportion(t *testing.T) {
	for _, size := range []int{1, 45, 4097, 70_001} {
		budget := cm.NewBudget(1 << 30)
		var q Queue
		for account := budget.NewAccount(); q.Len() < 200_000; {
			require.NoError(t, q.Write(make([]byte, size), account))
			require.LessOrEqual(t, budget.Held(), int64(3*q.Len()+128))
		}
	}
}
