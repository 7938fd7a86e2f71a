//go:build rdma && guest

package rdmacm_test

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

func alloc(t testing.TB, p *endpoint.Provider, size int, access cm.Access) *endpoint.Region {
	region, err := p.Alloc(size, access)
	require.NoError(t, err)
	return region
}

// The sizes are on both sides of the limits for inline data and for copying. The batch is longer
// than the send queue, and with the lower depth its chains are also declined.
func TestBatchOfEveryKindAndSize(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		for _, depth := range []int{0, 40} {
			n.Driver = rdmacm.Driver{Device: deviceOf(n), QueueDepth: depth}
			c, ctx := n.Pair(t), testnet.Context(t)
			there := alloc(t, c.Server, 64<<10, cm.RemoteRead|cm.RemoteWrite)
			batch := c.Active.NewBatch()
			var want, got [][]byte
			var reqs []*irp.Request
			at := uint64(0)
			for _, size := range slices.Repeat([]int{0, 3, 64, 65, 4096, 4097}, 5) {
				data, read, received := randomBytes(size), make([]byte, size), make([]byte, size)
				remote := there.Remote().Slice(at, at+uint64(size))
				at += uint64(size)
				batch.Write(data, remote)
				batch.Read(read, remote)
				batch.Send(data[:size/3], data[size/3:size/2], data[size/2:])
				reqs = append(reqs, c.Passive.Recv(received))
				want, got = append(want, data, data), append(got, read, received)
			}
			require.NoError(t, irp.WaitAll(ctx, append(reqs, batch.Post())...))
			assert.True(t, slices.EqualFunc(want, got, bytes.Equal))
			c.Passive.Free()
			require.NoError(t, endOf(t, c.Active), "the receipt counts every Send of a chain")
		}
	})
}

func TestFailureInsideAChain(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		for name, cause := range map[string]error{"refused": cm.ErrAccess, "inline": cm.ErrBadMemory, "read": cm.ErrBadMemory} {
			t.Run(name, func(t *testing.T) {
				truncated, readOnly := testnet.Truncated(t, 8), testnet.ReadOnly(t, 8)
				c, ctx := lossyPair(t, n), testnet.Context(t)
				there := alloc(t, c.Server, 16, cm.RemoteRead|cm.RemoteWrite)
				first, last := there.Remote().Slice(0, 8), there.Remote().Slice(8, 16)
				batch := c.Active.NewBatch()
				batch.Write([]byte("before"), first)
				switch name {
				case "refused":
					batch.Write([]byte("refused"), cm.Remote{Addr: first.Addr, Len: 8, Key: first.Key ^ 0x5500})
				case "inline":
					batch.Write(truncated, first)
				case "read":
					batch.Read(readOnly, first)
				}
				batch.Write([]byte("behind"), last)
				err, end := batch.Post().Wait(ctx), endOf(t, c.Active)
				require.Error(t, end)
				if name != "refused" || !c.Client.Limits().HidesFaults {
					require.ErrorIs(t, err, cause)
					require.ErrorIs(t, end, cause)
				}
				c.Passive.Free()
				if name != "read" { // whose fault shows only when its copy has been filled
					assert.Equal(t, make([]byte, 8), there.Bytes()[8:])
				}
			})
		}
	})
}

func TestSmallSendFromARegisteredFileThatWasTruncated(t *testing.T) {
	b, file := testnet.Mapped(t, 4096, unix.PROT_READ|unix.PROT_WRITE)
	c := rxe(t).Pair(t)
	region, err := c.Client.Register(b, cm.Local)
	require.NoError(t, err)
	require.NoError(t, file.Truncate(0))
	require.NoError(t, irp.WaitAll(testnet.Context(t), c.Passive.Recv(make([]byte, 8)), c.Active.Send(b[:8])))
	require.NoError(t, region.Close())
}

func TestSteadyChainAllocatesNothing(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c, ctx := n.Pair(t), testnet.Context(t)
		here, there := alloc(t, c.Client, 8192, cm.Local), alloc(t, c.Server, 8192, cm.RemoteWrite)
		pieces := [][]byte{make([]byte, 64), make([]byte, 512), here.Bytes()}
		batch := c.Active.NewBatch()
		var err error
		post := func() {
			for i := range 12 {
				batch.Write(pieces[i%len(pieces)], there.Remote())
			}
			err = cmp.Or(err, batch.Post().Wait(ctx))
		}
		for range 10 {
			post()
		}
		assert.Zero(t, testing.AllocsPerRun(50, post))
		require.NoError(t, err)
	})
}
