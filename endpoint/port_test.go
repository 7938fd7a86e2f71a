package endpoint_test

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// collect waits for count completions, a few at a time.
func collect(t *testing.T, port *irp.Port, count int) (all []irp.Completion) {
	t.Helper()
	ctx := testnet.Context(t)
	for some := make([]irp.Completion, 3); len(all) < count; {
		n, err := port.Wait(ctx, some[:min(len(some), count-len(all))])
		require.NoError(t, err)
		all = append(all, some[:n]...)
	}
	return all
}

// One waiter polls a few connections itself, and leaves more to the transport.
func TestNetPortServesManyEndpoints(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		client, l := n.Provider(t, defaults), n.Listen(t, n.Provider(t, defaults))
		port := irp.NewPort()
		var actives, passives []*endpoint.Endpoint
		for _, count := range []int{1, 3, 12} {
			for len(actives) < count {
				active, passive := testnet.Connect(t, client, l)
				actives, passives = append(actives, active), append(passives, passive)
			}
			const each = 8
			for i := range count * each {
				require.NoError(t, passives[i/each].Recv(make([]byte, each)).Notify(port, uint64(i)))
			}
			sent := background(func() {
				for i := range count * each {
					assert.NoError(t, actives[i%count].Send(make([]byte, i/count)).Wait(t.Context()))
				}
			})
			next := make([]int, count)
			for _, c := range collect(t, port, count*each) {
				from := int(c.Tag) / each
				require.Equal(t, irp.Completion{Tag: uint64(from*each + next[from]), N: next[from]}, c)
				next[from]++
			}
			receive(t, sent)
			_, err := port.Wait(cancelled(), make([]irp.Completion, 1))
			require.ErrorIs(t, err, context.Canceled, "a completion too many")
		}
	})
}

func TestNetPortTakesABatchAgainAndAgain(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		source := register(t, c.Server, pattern(50, 1), cm.RemoteRead)
		port, b := irp.NewPort(), c.Active.NewBatch()
		for i := range 50 {
			got := make([]byte, i)
			b.Read(got, source.Remote())
			require.NoError(t, b.Post().Notify(port, uint64(i)))
			require.Equal(t, []irp.Completion{{Tag: uint64(i), N: i}}, collect(t, port, 1))
			same(t, source.Bytes()[:i], got)
		}
	})
}

func TestNetPortShowsARefusal(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		port := irp.NewPort()
		require.NoError(t, c.Active.Write([]byte("no room"), cm.Remote{}).Notify(port, 1))
		require.ErrorIs(t, collect(t, port, 1)[0].Err, cm.ErrAccess)
		tell(t, c.Active, c.Passive) // the error has been seen, so this follows no hole
	})
}

func TestNetTeardownFillsThePort(t *testing.T) {
	eachTeardown(t, func(t *testing.T, c testnet.Pair, teardown func()) {
		port := irp.NewPort()
		for i, req := range []*irp.Request{c.Active.Recv(nil), c.Active.Recv(nil), c.Active.NotifyDisconnect()} {
			require.NoError(t, req.Notify(port, uint64(i)))
		}
		teardown()
		got := make([]irp.Completion, 4)
		count, err := port.Wait(cancelled(), got)
		require.NoError(t, err)
		require.Equal(t, 3, count)
		for i, c := range got[:count] {
			assert.EqualValues(t, i, c.Tag)
			require.ErrorIs(t, c.Err, net.ErrClosed)
		}
	})
}

func TestNetClosedPortLosesNothing(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		port := irp.NewPort()
		before, after := c.Passive.Recv(make([]byte, 8)), c.Passive.Recv(make([]byte, 8))
		require.NoError(t, before.Notify(port, 1))
		woken := background(func() {
			_, err := port.Wait(t.Context(), make([]irp.Completion, 1))
			assert.ErrorIs(t, err, net.ErrClosed)
		})
		port.Close()
		receive(t, woken)
		require.ErrorIs(t, after.Notify(port, 2), net.ErrClosed)
		succeed(t, c.Active.Send([]byte("a")), c.Active.Send([]byte("bc")), before, after)
		assert.Equal(t, []irp.Completion{{Tag: 1, N: 1}}, collect(t, port, 1))
		assert.Equal(t, 2, after.N())
	})
}

func TestNetAwaitCancelsNothing(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		b := make([]byte, 8)
		in := c.Passive.Recv(b)
		for range 3 {
			require.ErrorIs(t, in.Await(cancelled()), context.Canceled)
			require.ErrorIs(t, in.Err(), irp.ErrPending)
		}
		succeed(t, c.Active.Send([]byte("late")))
		require.NoError(t, await(t, in))
		require.NoError(t, in.Await(cancelled()))
		assert.Equal(t, "late", string(b[:in.N()]))
	})
}
