//go:build rdma && guest

package rdmacm_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// polledPair is a connection whose active side only the test polls.
type polledPair struct {
	server          *endpoint.Provider
	active, passive *endpoint.Endpoint
	id              cm.ID
	cm.Poller
}

type unpolled struct{ cm.ID }

func (unpolled) Poller() cm.Poller { return nil }

func polledPairs(t *testing.T, n *testnet.Net, count int) (pairs []polledPair) {
	var last cm.ID
	client := wrapped(t, n, defaults, func(id cm.ID) cm.ID {
		last = id
		return unpolled{id}
	})
	server := n.Provider(t, defaults)
	l := n.Listen(t, server)
	for range count {
		active, passive := testnet.Connect(t, client, l)
		require.NoError(t, irp.WaitAll(testnet.Context(t), passive.Recv(nil), active.Send(nil), active.Flush()))
		pairs = append(pairs, polledPair{server, active, passive, last, last.Poller()})
	}
	return pairs
}

// message returns the receive of a message that the active side's device has.
func (p polledPair) message(t *testing.T) *irp.Request {
	recv := p.active.Recv(make([]byte, 8))
	require.NoError(t, irp.WaitAll(testnet.Context(t), p.passive.Send([]byte("hello")), p.passive.Flush()))
	return recv
}

// disarm uses up the last notification.
func (p polledPair) disarm(t *testing.T) {
	p.Poll()
	recv := p.message(t)
	require.Eventually(t, func() bool { return !rdmacm.Armed(p.id) }, testnet.Patience, time.Millisecond)
	p.Poll()
	require.NoError(t, recv.Wait(testnet.Context(t)))
}

func complete(req *irp.Request) bool {
	select {
	case <-req.Done():
		return true
	default:
		return false
	}
}

func TestPollTakesOverUntilRest(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p := polledPairs(t, n, 1)[0]
		p.disarm(t)
		recv := p.message(t)
		assert.False(t, complete(recv))
		assert.True(t, p.Poll())
		assert.True(t, complete(recv))
		assert.False(t, p.Poll())

		missed := p.message(t)
		p.Rest()
		require.NoError(t, missed.Wait(testnet.Context(t)))
		require.NoError(t, p.message(t).Wait(testnet.Context(t)))
	})
}

// There are more connections than vectors, so some share the polled one's queue.
func TestPolledConnectionDelaysNoOther(t *testing.T) {
	pairs := polledPairs(t, rxe(t), 5)
	pairs[0].Poll()
	left := pairs[0].message(t)
	for _, p := range slices.Repeat(pairs[1:], 2) {
		require.NoError(t, p.message(t).Wait(testnet.Context(t)))
	}
	pairs[0].Rest()
	require.NoError(t, left.Wait(testnet.Context(t)))
}

// No Rest comes once Free has begun, and the fence's answer must still be seen.
func TestFreeOfAPolledConnectionConfirmsItsSends(t *testing.T) {
	p := polledPairs(t, siw(t), 1)[0]
	region := alloc(t, p.server, 8, cm.RemoteWrite)
	p.disarm(t)
	write := p.active.Write([]byte("last"), region.Remote())
	require.Eventually(t, func() bool { return p.Poll() && complete(write) }, testnet.Patience, time.Millisecond)
	began := time.Now()
	p.active.Free()
	assert.Less(t, time.Since(began), 2*time.Second, "Free has waited until its timeout")
	require.NoError(t, endOf(t, p.passive))
}
