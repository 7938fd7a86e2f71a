package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/endpointtest"
	"github.com/wv/wv/tests/testnet"
)

const slotSize = 512 << 10

func random(n int, seed byte) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

// node is a server in this process. The end of the test stops it, and endpointtest then looks for leaks.
type node struct {
	*Server
	provider *endpoint.Provider
	addr     string
	stop     func()
}

func startNode(t *testing.T, driver cm.Driver, addr string, slots int) *node {
	n := &node{provider: endpointtest.Open(t, driver, endpoint.Config{ConnectTimeout: testnet.Patience})}
	if !n.provider.Limits().Grants {
		t.Skip("the transport has no grants")
	}
	var err error
	n.Server, err = NewServer(n.provider, slots, slotSize, testnet.Patience)
	require.NoError(t, err)
	ln, err := n.provider.Listen(addr)
	require.NoError(t, err)
	n.addr = ln.Addr().String()
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(t, n.Serve(ctx, ln)) })
	n.stop = func() {
		cancel()
		serving.Wait()
		assert.NoError(t, ln.Close())
		assert.NoError(t, n.Close())
	}
	t.Cleanup(n.stop)
	return n
}

func newClient(t *testing.T, driver cm.Driver, nodes ...*node) Client {
	c := Client{Provider: endpointtest.Open(t, driver, endpoint.Config{ConnectTimeout: testnet.Patience})}
	for _, n := range nodes {
		c.Nodes = append(c.Nodes, n.addr)
	}
	return c
}

// buffer holds a copy of value, in the middle of a region that the test's end closes.
func buffer(t testing.TB, c Client, value []byte) Buffer {
	region, err := c.Provider.Alloc(len(value)+200, cm.Local)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, region.Close()) })
	return Buffer{region, 100, 100 + copy(region.Bytes()[100:], value)}
}

func put(t *testing.T, c Client, key string, value []byte) error {
	return c.Put(testnet.Context(t), key, buffer(t, c, value))
}

func get(t *testing.T, c Client, key string, room int) ([]byte, error) {
	b := buffer(t, c, make([]byte, room))
	n, err := c.Get(testnet.Context(t), key, b)
	return b.Bytes()[:n], err
}

func expect(t *testing.T, c Client, key string, want []byte) {
	t.Helper()
	got, err := get(t, c, key, len(want)+1)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "wrong value for %q", key)
}

func TestNetPutAndGet(t *testing.T) {
	testnet.Each(t, func(t *testing.T, on *testnet.Net) {
		n := startNode(t, on.Driver, on.AnyPort(), 3)
		a, b := newClient(t, on.Driver, n), newClient(t, on.Driver, n)
		for _, size := range []int{1, 5000, slotSize} {
			require.NoError(t, put(t, a, "k", random(size, 1)))
			expect(t, b, "k", random(size, 1))
		}
		_, err := get(t, a, "other", 1)
		assert.ErrorIs(t, err, ErrNotFound)
		_, err = get(t, a, "k", slotSize-1)
		assert.ErrorIs(t, err, ErrNoRoom)
		assert.ErrorIs(t, put(t, a, "k", nil), ErrSize)
		assert.ErrorIs(t, put(t, a, "k", make([]byte, slotSize+1)), ErrSize)
		assert.ErrorContains(t, put(t, a, strings.Repeat("k", maxKey+1), []byte{1}), "the most is 250")

		longest := strings.Repeat("k", min(maxKey, a.Provider.Limits().ConnectData-requestHeader))
		require.NoError(t, put(t, a, longest, []byte{1, 2}))
		expect(t, b, longest, []byte{1, 2})
		assert.Zero(t, a.Provider.Stats().Grants)
	})
}

// Each value is one byte, repeated. A slot that two calls shared would give a mixed one.
func TestNetCallsAtOnceSeeWholeValues(t *testing.T) {
	const callers, size = 8, 100_000
	testnet.Each(t, func(t *testing.T, on *testnet.Net) {
		c := newClient(t, on.Driver, startNode(t, on.Driver, on.AnyPort(), 2*callers))
		var calls sync.WaitGroup
		for i := range callers {
			calls.Go(func() {
				for round := range 2 {
					key := fmt.Sprint(round)
					assert.NoError(t, put(t, c, key, bytes.Repeat([]byte{byte(i)}, size)))
					got, err := get(t, c, key, size)
					if assert.NoError(t, err) {
						assert.Equal(t, size, bytes.Count(got, got[:1]))
					}
				}
			})
		}
		calls.Wait()
	})
}

func TestKeysSpreadOverTheNodesAndStayThere(t *testing.T) {
	three, two := Client{Nodes: []string{"a:1", "b:1", "c:1"}}, Client{Nodes: []string{"b:1", "a:1"}}
	keys := map[string]int{}
	for i := range 300 {
		home := three.home(fmt.Sprint(i))
		keys[home]++
		if home != "c:1" {
			assert.Equal(t, home, two.home(fmt.Sprint(i)))
		}
	}
	for _, node := range three.Nodes {
		assert.InDelta(t, 100, keys[node], 30)
	}
}
