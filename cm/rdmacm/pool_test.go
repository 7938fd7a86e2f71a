//go:build rdma && guest

package rdmacm_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// pooled is a server whose connections receive from one pool.
type pooled struct {
	*endpoint.RecvPool
	t        *testing.T
	client   *endpoint.Provider
	listener *endpoint.Listener
	slots    int
}

func poolProvider(t *testing.T, n *testnet.Net) *endpoint.Provider {
	p := n.Provider(t, defaults)
	if !p.Limits().RecvPools {
		t.Skip("the device has no pools on this kernel")
	}
	return p
}

func newPooled(t *testing.T, n *testnet.Net, slots, size int) pooled {
	server := poolProvider(t, n)
	pool, err := server.NewRecvPool(slots, size)
	require.NoError(t, err)
	return pooled{pool, t, lossy(t, n.Driver), n.Listen(t, server), slots}
}

func (p pooled) connect() (active, passive *endpoint.Endpoint) {
	active, err := p.client.NewEndpoint()
	require.NoError(p.t, err)
	connect := active.Connect(p.listener.Addr().String(), cm.Params{})
	passive, err = p.listener.GetRequest(testnet.Context(p.t))
	require.NoError(p.t, err)
	require.NoError(p.t, passive.RecvFrom(p.RecvPool))
	require.NoError(p.t, irp.WaitAll(testnet.Context(p.t), passive.Accept(cm.Params{}), connect))
	return active, passive
}

func (p pooled) next() endpoint.Message {
	m, err := p.Next(testnet.Context(p.t))
	require.NoError(p.t, err)
	return m
}

// fill takes every slot at once through a new connection, and then ends that in order.
func (p pooled) fill() {
	active, passive := p.connect()
	var held []endpoint.Message
	for i := range p.slots {
		require.NoError(p.t, active.Send(fmt.Append(nil, i)).Wait(testnet.Context(p.t)))
		m := p.next()
		require.NoError(p.t, m.Err)
		assert.Same(p.t, passive, m.Endpoint)
		held = append(held, m)
	}
	for i, m := range held {
		assert.Equal(p.t, fmt.Sprint(i), string(m.Bytes))
		require.NoError(p.t, m.Release())
	}
	passive.Free()
	require.NoError(p.t, endOf(p.t, active), "the receipt counts the pool's messages")
}

func TestPoolTakesBackTheSlotOfAMessageThatIsTooLong(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p := newPooled(t, n, 2, 8)
		p.fill()
		active, _ := p.connect()
		active.Send(make([]byte, 9))
		require.ErrorIs(t, p.next().Err, cm.ErrTooLong)
		p.fill()
	})
}

// The connection ends as soon as the message's first byte is in the slot.
func TestPoolTakesBackTheSlotOfAMessageThatIsCutOff(t *testing.T) {
	const size = 8 << 20
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p, ctx := newPooled(t, n, 1, size), testnet.Context(t)
		sender := p
		if p.client.Limits().CompletesEarly { // with a mailbox, Disconnect would wait for the message
			sender.client = lossy(t, iwarp.Driver{})
		}
		long := alloc(t, sender.client, size, cm.Local).Bytes()
		long[0] = 1
		for cutOff := false; !cutOff; {
			active, passive := sender.connect()
			active.Send([]byte{0})
			first := p.next()
			require.NoError(t, first.Err)
			require.NoError(t, first.Release())
			var posting sync.WaitGroup
			posting.Go(func() { active.Send(long) }) // a software device may move it all inside the call
			for first.Bytes[0] == 0 && ctx.Err() == nil {
				runtime.Gosched()
			}
			passive.Disconnect()
			m := p.next()
			cutOff = m.Ended
			if !cutOff {
				require.NoError(t, m.Release())
				require.True(t, p.next().Ended)
			}
			posting.Wait()
			active.Free()
			require.NoError(t, ctx.Err())
		}
		p.fill()
	})
}

// With several streams, the device is often busy on another processor as a connection ends.
func TestPoolLosesNoSlotWhenStreamsAreCutOff(t *testing.T) {
	const size = 512 << 10
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p := newPooled(t, n, 16, size)
		long := alloc(t, p.client, size, cm.Local).Bytes()
		ctx, stop := context.WithCancel(testnet.Context(t))
		var releasing sync.WaitGroup
		releasing.Go(func() {
			for m, err := p.Next(ctx); err == nil; m, err = p.Next(ctx) {
				assert.NoError(t, m.Release())
			}
		})
		for range 20 {
			var streams sync.WaitGroup
			for range 3 {
				active, passive := p.connect()
				streams.Go(func() {
					defer active.Free()
					err := active.Send(long).Wait(ctx)
					streams.Go(passive.Free)
					for err == nil {
						err = active.Send(long).Wait(ctx)
					}
				})
			}
			streams.Wait()
		}
		stop()
		releasing.Wait()
		p.fill()
	})
}

func TestPoolLeavesNothingInTheKernel(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p := newPooled(t, n, 5000, 8) // more than a first completion queue has room for
		p.connect()
		p.connect()
		assert.Contains(t, run(t, "rdma resource show srq dev", deviceOf(n)), "srqn")
		require.NoError(t, p.Close())
		assert.Empty(t, run(t, "rdma resource show srq dev", deviceOf(n)))
	})
}

func TestPoolsAreOfferedUnlessTheyLoseSlots(t *testing.T) {
	assert.True(t, siw(t).Provider(t, defaults).Limits().RecvPools)
	assert.Equal(t, strings.HasPrefix(run(t, "uname -r"), "6.1."), rxe(t).Provider(t, defaults).Limits().RecvPools)
}

func TestPoolBeyondTheDevice(t *testing.T) {
	_, err := poolProvider(t, rxe(t)).NewRecvPool(1<<19, 1)
	require.ErrorIs(t, err, cm.ErrLimit)
	require.ErrorContains(t, err, "the device allows at most 16383")
}
