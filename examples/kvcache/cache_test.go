package main

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/endpointtest"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

const slotSize = 64 << 10

func random(n int, seed byte) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func split(b []byte, size int) [][]byte { return slices.Collect(slices.Chunk(b, size)) }

// node is a running server. The end of the test stops it, and endpointtest then looks for leaks.
type node struct {
	*Server
	provider *endpoint.Provider
	addr     string
	stop     func()
	logged   bytes.Buffer // to be read after stop
}

func startNode(t *testing.T, driver cm.Driver, addr string, slots int) *node {
	n := &node{provider: endpointtest.Open(t, driver, endpoint.Config{})}
	var err error
	n.Server, err = NewServer(n.provider, slots, slotSize, slog.New(slog.NewTextHandler(&n.logged, nil)))
	if !n.provider.Limits().Grants {
		require.ErrorContains(t, err, "needs grants")
		t.Skip(err)
	}
	require.NoError(t, err)
	ln, err := n.provider.Listen(addr)
	require.NoError(t, err)
	n.addr = ln.Addr().String()
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { _ = n.Serve(ctx, ln) }) // which fails if the test kills the device
	n.stop = func() {
		cancel()
		serving.Wait()
		assert.NoError(t, ln.Close())
		assert.NoError(t, n.Close())
	}
	t.Cleanup(n.stop)
	return n
}

func (n *node) client(t *testing.T, driver cm.Driver) *Client {
	c, err := Dial(testnet.Context(t), endpointtest.Open(t, driver, endpoint.Config{}), n.addr)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func result(call *Call) error {
	_, err := call.Wait()
	return err
}

func put(t *testing.T, c *Client, key string, value []byte) error {
	return result(c.Put(testnet.Context(t), key, split(value, pieceSize)))
}

// get cuts the value otherwise than put does.
func get(t *testing.T, c *Client, key string) ([]byte, error) {
	room := make([]byte, slotSize+1)
	n, err := c.Get(testnet.Context(t), key, split(room, 5000)).Wait()
	return room[:n], err
}

func expect(t *testing.T, c *Client, key string, want []byte) {
	t.Helper()
	got, err := get(t, c, key)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "wrong value for %q", key)
}

// rawClient speaks the protocol step by step.
type rawClient struct {
	*endpoint.Endpoint
	t *testing.T
}

func (n *node) rawClient(t *testing.T, driver cm.Driver) rawClient {
	ep, err := endpointtest.Open(t, driver, endpoint.Config{}).Dial(testnet.Context(t), n.addr, handshake)
	require.NoError(t, err)
	t.Cleanup(ep.Free)
	return rawClient{ep, t}
}

func (c rawClient) exchange(message []byte) (cm.Remote, error) {
	b := make([]byte, replySize)
	if err := irp.WaitAll(testnet.Context(c.t), c.Recv(b), c.Send(message)); err != nil {
		return cm.Remote{}, err
	}
	return parseReply(b)
}

func (c rawClient) lease(op op, key string) cm.Remote {
	lease, err := c.exchange(request{op, slotSize, key}.marshal())
	require.NoError(c.t, err)
	return lease
}

func TestNetPutAndGet(t *testing.T) {
	testnet.Each(t, func(t *testing.T, on *testnet.Net) {
		n := startNode(t, on.Driver, on.AnyPort(), 2)
		a, b := n.client(t, on.Driver), n.client(t, on.Driver)
		for _, size := range []int{1, pieceSize + 1, slotSize} {
			require.NoError(t, put(t, a, "k", random(size, 1)))
			expect(t, b, "k", random(size, 1))
		}
		ctx := testnet.Context(t)
		assert.ErrorIs(t, result(a.Get(ctx, "other", nil)), ErrNotFound)
		assert.ErrorIs(t, result(a.Get(ctx, "k", split(make([]byte, slotSize-1), 100))), ErrNoRoom)
		assert.ErrorIs(t, put(t, a, "k", nil), ErrSize)
		assert.ErrorIs(t, put(t, a, "k", make([]byte, slotSize+1)), ErrSize)
		assert.ErrorContains(t, put(t, a, strings.Repeat("k", maxKey+1), []byte{1}), "the most is 250")
		require.NoError(t, result(a.Put(ctx, strings.Repeat("k", maxKey), [][]byte{nil, {1}, {}, {2}})))
		expect(t, b, strings.Repeat("k", maxKey), []byte{1, 2})
		assert.Zero(t, n.provider.Stats().Grants)
		assert.EqualValues(t, 2, n.provider.Stats().Accepts, "a refusal keeps the connection")

		a.Close()
		assert.ErrorIs(t, put(t, a, "k", []byte{1}), net.ErrClosed)
	})
}

// Each value is one byte, repeated. A slot that two calls shared would give a mixed one.
func TestNetCallsAtOnceSeeWholeValues(t *testing.T) {
	testnet.Each(t, func(t *testing.T, on *testnet.Net) {
		n := startNode(t, on.Driver, on.AnyPort(), 2*depth+2)
		var calls sync.WaitGroup
		for i, c := range slices.Repeat([]*Client{n.client(t, on.Driver), n.client(t, on.Driver)}, depth+2) {
			calls.Go(func() {
				for round := range 2 {
					key := fmt.Sprint(round)
					assert.NoError(t, put(t, c, key, bytes.Repeat([]byte{byte(i)}, 3*pieceSize)))
					got, err := get(t, c, key)
					if assert.NoError(t, err) {
						assert.Equal(t, 3*pieceSize, bytes.Count(got, got[:1]))
					}
				}
			})
		}
		calls.Wait()
		assert.EqualValues(t, 2, n.provider.Stats().Accepts, "a connection was lost")
	})
}

func TestNetAClientReachesOnlyItsLease(t *testing.T) {
	testnet.Each(t, func(t *testing.T, on *testnet.Net) {
		n := startNode(t, on.Driver, on.AnyPort(), 3)
		c := n.client(t, on.Driver)
		require.NoError(t, put(t, c, "k", random(slotSize, 1)))
		for name, target := range map[string]func(rawClient) cm.Remote{
			"a get's":   func(raw rawClient) cm.Remote { return raw.lease(opGet, "k") },
			"another's": func(rawClient) cm.Remote { return n.rawClient(t, on.Driver).lease(opPut, "x") },
			"the next slot": func(raw rawClient) cm.Remote {
				lease := raw.lease(opPut, "x")
				lease.Addr += slotSize
				return lease
			},
		} {
			raw := n.rawClient(t, on.Driver)
			raw.Write(make([]byte, 100), target(raw))
			require.ErrorIs(t, raw.NotifyDisconnect().Wait(testnet.Context(t)), cm.ErrAccess, name)
			expect(t, c, "k", random(slotSize, 1))
		}
	})
}

func TestNetClientOutlivesARestart(t *testing.T) {
	testnet.Each(t, func(t *testing.T, on *testnet.Net) {
		n := startNode(t, on.Driver, on.AnyPort(), 2)
		c := n.client(t, on.Driver)
		require.NoError(t, put(t, c, "old", []byte{1}))
		n.stop()
		require.NoError(t, n.provider.Close())
		call := c.Put(testnet.Context(t), "new", split(random(slotSize, 1), pieceSize))
		startNode(t, on.Driver, n.addr, 2)
		require.NoError(t, result(call))
		expect(t, c, "new", random(slotSize, 1))
		_, err := get(t, c, "old")
		assert.ErrorIs(t, err, ErrNotFound)
	})
}
