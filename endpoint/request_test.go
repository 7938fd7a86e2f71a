package endpoint_test

import (
	"context"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestNetCancellingATransferEndsTheConnection(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		others := []*irp.Request{c.Active.Recv(make([]byte, 8)), c.Active.NotifyDisconnect()}
		in := c.Active.Recv(make([]byte, 8))
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.ErrorIs(t, in.Wait(ctx), context.DeadlineExceeded)
		require.ErrorIs(t, in.Err(), context.DeadlineExceeded)
		for _, req := range append(others, c.Active.Send(nil)) {
			require.ErrorIs(t, result(t, req), cm.ErrDisconnected)
			require.NotErrorIs(t, req.Err(), context.DeadlineExceeded)
		}
		_ = result(t, c.Passive.NotifyDisconnect())
		assert.Equal(t, endpoint.Disconnected, c.Passive.State())
	})
}

func TestNetHarmlessCancellations(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, defaults)
		l := n.Listen(t, p)
		active, connect := call(t, p, l)
		passive := getRequest(t, l)
		accept, in := passive.Accept(noData), passive.Recv(make([]byte, 8))
		succeed(t, connect)
		out := active.Send([]byte("x"))
		for _, req := range []*irp.Request{connect, accept, in, out} {
			succeed(t, req)
			req.Cancel()
			require.NoError(t, req.Wait(cancelled()))
		}
		kept := active.NotifyDisconnect()
		require.ErrorIs(t, active.NotifyDisconnect().Wait(cancelled()), context.Canceled)
		tell(t, active, passive)
		require.ErrorIs(t, kept.Err(), irp.ErrPending)
	})
}

func TestNetRequestCompletesOnceWhoeverWins(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		c := n.Pair(t)
		for range 30 {
			active, passive := testnet.Connect(t, c.Client, c.Listener)
			b := make([]byte, 8)
			in := active.Recv(b)
			results := make(chan error, 3)
			in.OnComplete(func(err error) { results <- err })
			together(in.Cancel, active.Free, func() { active.Disconnect() }, func() { passive.Send([]byte("x")) })
			in.OnComplete(func(error) { results <- io.EOF })

			require.Equal(t, in.Err(), receive(t, results))
			require.Equal(t, io.EOF, receive(t, results))
			if in.Err() == nil {
				assert.Equal(t, "x", string(b[:in.N()]))
			}
			passive.Free()
			require.Zero(t, c.Client.Stats().Requests)
		}
	})
}

func TestNetCallbacksRunInTurn(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		const count = 8
		var order []int // the race detector sees an overlap
		entered, release := make(chan struct{}), make(chan struct{})
		var ins []*irp.Request
		for i := range count {
			in := c.Passive.Recv(make([]byte, 8))
			in.OnComplete(func(error) {
				if i == 0 {
					close(entered)
					<-release
				}
				order = append(order, i)
			})
			ins = append(ins, in)
		}
		succeed(t, c.Active.Send(nil))
		receive(t, entered)

		// The blocked callback holds up neither the transport nor another endpoint.
		for range count - 1 {
			succeed(t, c.Active.Send(nil))
		}
		succeed(t, ins...)
		_, other := testnet.Connect(t, c.Client, c.Listener)
		ran := make(chan error, 1)
		other.Disconnect().OnComplete(func(err error) { ran <- err })
		require.NoError(t, receive(t, ran))

		c.Passive.NotifyDisconnect().OnComplete(func(error) { order = append(order, count) })
		receive(t, background(func() { assert.NoError(t, c.Server.Close()) }))
		ins[0].OnComplete(func(err error) {
			order = append(order, count+1)
			ran <- err
		})
		close(release)
		require.NoError(t, receive(t, ran))
		assert.Equal(t, []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, order)
	})
}

func TestNetCallbackMayTearDown(t *testing.T) {
	eachTeardown(t, func(t *testing.T, c testnet.Pair, teardown func()) {
		steps := make(chan string, 4)
		first, second := c.Active.Recv(make([]byte, 8)), c.Active.Recv(make([]byte, 8))
		second.OnComplete(func(error) {
			teardown()
			steps <- "second"
		})
		first.OnComplete(func(err error) {
			assert.NoError(t, err)
			teardown()
			assert.ErrorIs(t, second.Err(), net.ErrClosed)
			steps <- "first"
		})
		c.Passive.Send(nil)
		assert.Equal(t, "first", receive(t, steps))
		assert.Equal(t, "second", receive(t, steps))
	})
}

func TestNetCallbackMayWaitForTheOnlyWorker(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		client := n.Provider(t, endpoint.Config{Workers: 1})
		l := n.Listen(t, n.Provider(t, defaults))
		_, connect := call(t, client, l)
		dialed := make(chan error, 1)
		connect.OnComplete(func(error) {
			_, err := client.Dial(t.Context(), l.Addr().String(), noData)
			dialed <- err
		})
		succeed(t, getRequest(t, l).Accept(noData), getRequest(t, l).Accept(noData))
		require.NoError(t, receive(t, dialed))
	})
}

func TestNetNoWorkerWaitsForTheNetwork(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		client, server := n.Provider(t, endpoint.Config{Workers: 1}), n.Provider(t, defaults)
		silent := n.Listen(t, server)
		for range 4 {
			call(t, client, silent)
		}
		testnet.Connect(t, client, n.Listen(t, server))
	})
}
