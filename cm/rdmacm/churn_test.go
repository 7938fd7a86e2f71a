//go:build rdma && guest

package rdmacm_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// Each connection ends with receives posted, and some in the middle of Writes. They share
// completion queues and bounce buffers, through which one could get another's message.
func TestChurnKeepsConnectionsApartAndLeavesNothing(t *testing.T) {
	const callers, each, size = 8, 75, 3000
	n := rxe(t)
	client, server := n.Provider(t, defaults), n.Provider(t, defaults)
	l := n.Listen(t, server)
	region, err := server.Alloc(64<<10, cm.RemoteWrite)
	require.NoError(t, err)
	// The server ends these connections, while the client writes.
	cutShort := func(message []byte) bool { return message[0] < 32 }
	before := countResources(t, n)
	ctx, cancel := context.WithTimeout(t.Context(), 5*testnet.Patience) // for all of the connections
	defer cancel()

	var calling, serving sync.WaitGroup
	var cut atomic.Int64
	for i := range uint64(callers) {
		serving.Go(func() {
			for ep, err := l.GetRequest(ctx); err == nil; ep, err = l.GetRequest(ctx) {
				b := make([]byte, size)
				recv := ep.Recv(b)
				ep.Recv(make([]byte, size))
				ep.Recv(make([]byte, size))
				if assert.NoError(t, irp.WaitAll(ctx, ep.Accept(cm.Params{}), recv)) {
					if echo := ep.Send(b); cutShort(b) {
						assert.NoError(t, echo.Wait(ctx))
					} else {
						_ = ep.NotifyDisconnect().Wait(ctx)
					}
				}
				ep.Free()
			}
		})
		calling.Go(func() {
			random := rand.NewChaCha8([32]byte{byte(i)})
			for range each {
				ep, err := client.Dial(ctx, l.Addr().String(), cm.Params{})
				if !assert.NoError(t, err) {
					return
				}
				sent, echo := make([]byte, size), make([]byte, size)
				_, _ = random.Read(sent)
				recv := ep.Recv(echo)
				ep.Recv(make([]byte, size))
				ep.Send(sent)
				if cutShort(sent) {
					var write *irp.Request
					for range 4 {
						write = ep.Write(make([]byte, 64<<10), region.Remote())
					}
					if errors.Is(write.Wait(ctx), cm.ErrDisconnected) {
						cut.Add(1)
					}
					_ = ep.NotifyDisconnect().Wait(ctx)
				}
				assert.NoError(t, recv.Wait(ctx))
				assert.True(t, bytes.Equal(sent, echo))
				ep.Free()
			}
		})
	}
	calling.Wait()
	t.Logf("%d of %d connections ended during Writes", cut.Load(), callers*each)
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		now := countResources(t, n)
		assert.Equal(c, before.QP, now.QP)
		assert.Equal(c, before.IDs, now.IDs)
	}, testnet.Patience, 100*time.Millisecond)
	require.NoError(t, l.Close())
	serving.Wait()
}
