//go:build !race

package rdmanet

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wv/wv/tests/testnet"
)

// Under the race detector, a sync.Pool drops buffers at random.
func TestSteadyStreamAllocatesNothing(t *testing.T) {
	eachCarrier(t, func(t *testing.T, n *testnet.Net) {
		_, a, b := pipe(t, n)
		buf := make([]byte, 100)
		assert.Zero(t, testing.AllocsPerRun(1000, func() {
			_, _ = a.Write(buf)
			_, _ = io.ReadFull(b, buf)
		}))
	})
}
