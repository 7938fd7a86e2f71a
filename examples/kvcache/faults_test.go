package main

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint/endpointtest"
	"github.com/wv/wv/tests/testnet"
)

// world is a node with two slots and a client, on a simulated network with a fake clock.
type world struct {
	*sim.Fabric
	node   *node
	client Client
}

func inWorld(t *testing.T, test func(*testing.T, world)) {
	synctest.Test(t, func(t *testing.T) {
		w := world{Fabric: endpointtest.Fabric(t, sim.Config{})}
		defer w.Clear()
		w.node = startNode(t, w.Fabric, "cache:1", 2)
		w.client = newClient(t, w.Fabric, w.node)
		test(t, w)
	})
}

// start makes a call in the background, and returns when it can get no further.
func start(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func TestADeadlineEndsOnlyItsOwnCall(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		require.NoError(t, put(t, w.client, "k", random(100, 1)))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		room, stall := buffer(t, w.client, make([]byte, 100)), w.Stall()
		patient := start(func() error { return put(t, w.client, "other", random(100, 2)) })
		_, err := w.client.Get(ctx, "k", room)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		stall.Clear()
		require.NoError(t, <-patient)
		expect(t, w.client, "other", random(100, 2))
		assert.Equal(t, make([]byte, 100), room.Bytes(), "written after the call had returned")
	})
}

func TestAPutThatIsGivenUpChangesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		require.NoError(t, put(t, w.client, "k", []byte{1}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		stall := w.Stall()
		require.ErrorIs(t, w.client.Put(ctx, "k", buffer(t, w.client, []byte{2})), context.DeadlineExceeded)
		stall.Clear()
		synctest.Wait()
		require.NoError(t, put(t, w.client, "other", []byte{3}))
		expect(t, w.client, "k", []byte{1}) // so the put's slot was free again
	})
}

func TestANodeTakesItsSlotsBackFromCallsThatHang(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		stall := w.Stall()
		for _, key := range []string{"a", "b"} {
			hung := start(func() error { return w.client.Put(t.Context(), key, buffer(t, w.client, []byte{1})) })
			defer func() { assert.ErrorIs(t, <-hung, cm.ErrDisconnected) }()
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := w.client.Put(ctx, "c", buffer(t, w.client, []byte{2}))
		require.ErrorIs(t, err, cm.ErrRefused, "a busy node sheds load")
		require.ErrorIs(t, err, context.DeadlineExceeded)

		time.Sleep(testnet.Patience)
		stall.Clear()
		require.NoError(t, put(t, w.client, "c", []byte{2}))
	})
}

func TestACallWaitsForANodeThatRestarts(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.node.stop()
		call := start(func() error { return put(t, w.client, "k", []byte{1}) })
		time.Sleep(time.Second)
		startNode(t, w.Fabric, w.node.addr, 2)
		require.NoError(t, <-call)
		expect(t, w.client, "k", []byte{1})
	})
}

func TestEvictionSparesTheRecent(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		for _, key := range []string{"a", "b"} {
			require.NoError(t, put(t, w.client, key, []byte(key)))
		}
		expect(t, w.client, "a", []byte("a"))
		synctest.Wait()
		require.NoError(t, put(t, w.client, "c", []byte("c")))
		_, err := get(t, w.client, "b", 1)
		require.ErrorIs(t, err, ErrNotFound)
		expect(t, w.client, "a", []byte("a"))
	})
}

func TestABadRequestIsRejected(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		good := request{op: opGet, key: "key"}.marshal()
		for _, bad := range [][]byte{nil, request{op: 3}.marshal(), append([]byte{1}, good[1:]...)} {
			_, err := w.client.Provider.Dial(t.Context(), w.node.addr, handshake(bad))
			assert.ErrorContains(t, err, "version 2")
		}
		for n := range good { // which the network would pad
			_, err := parseRequest(good[:n])
			assert.ErrorIs(t, err, errProtocol)
		}
	})
}
