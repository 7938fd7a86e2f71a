//go:build rdma && guest

package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/tests/testnet"
)

func TestNetLargeValuesAreDirectOnAuto(t *testing.T) {
	testnet.Each(t, func(t *testing.T, on *testnet.Net) {
		driver := auto.Driver{Paths: auto.RDMA}
		n := startNode(t, driver, on.AnyPort(), 16)
		c, value := newClient(t, driver, n), random(slotSize, 1)
		require.NoError(t, put(t, c, "k", value))
		expect(t, c, "k", value)
		links := c.Provider.Stats().Links
		t.Logf("%d bytes were direct, and %d copied", links.DirectBytes, links.CopiedBytes)
		if links.WireChanges == 0 { // A machine that stalls may cost the link its wire.
			assert.Greater(t, links.DirectBytes, 100*links.CopiedBytes)
		}

		// A deadline may come at any point of a call, and ends only that.
		room, late := buffer(t, c, make([]byte, slotSize)), 0
		for deadline := time.Millisecond; deadline < 150*time.Millisecond; deadline += deadline / 2 {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			if _, err := c.Get(ctx, "k", room); err != nil {
				late++
			}
			cancel()
		}
		expect(t, c, "k", value)
		links = c.Provider.Stats().Links
		t.Logf("%d calls were late, and the wire has changed %d times", late, links.WireChanges)
		assert.Zero(t, links.Broken)
	})
}
