package mux_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

// The server retires each link as soon as it is unused, so many a request crosses that on the
// carrier's own wire. No Connect may notice, and no request may be seen twice.
func TestLinksThatEndAllTheTimeFailNoConnect(t *testing.T) {
	const connects = 40
	eachCarrier(t, func(t *testing.T, n *testnet.Net) {
		hasty := n.Driver.(mux.Driver)
		hasty.IdleTimeout = time.Nanosecond
		client, server := n.Provider(t, endpoint.Config{}), (&testnet.Net{Driver: hasty}).Provider(t, endpoint.Config{})
		ln, ctx := n.Listen(t, server), testnet.Context(t)
		var serving sync.WaitGroup
		defer serving.Wait()
		defer ln.Close()
		serving.Go(func() {
			for ep, err := ln.GetRequest(ctx); err == nil; ep, err = ln.GetRequest(ctx) {
				assert.NoError(t, ep.Accept(noData).Wait(ctx))
				assert.NoError(t, ep.NotifyDisconnect().Wait(ctx))
				ep.Free()
			}
		})
		random := rand.New(rand.NewPCG(1, 1))
		for range connects {
			ep, err := client.Dial(ctx, ln.Addr().String(), noData)
			require.NoError(t, err)
			ep.Free()
			time.Sleep(time.Duration(random.Int64N(int64(time.Millisecond) >> random.IntN(10))))
		}
		assert.EqualValues(t, connects, server.Stats().Accepts)
	})
}
