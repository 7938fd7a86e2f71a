package endpoint_test

import (
	"context"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func TestNetPortInUse(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		l, p := n.Listen(t, n.Provider(t, defaults)), n.Provider(t, defaults)
		_, err := p.Listen(l.Addr().String())
		require.ErrorIs(t, err, syscall.EADDRINUSE)
		names(t, err, "listen", l.Addr().String())
		assert.Zero(t, p.Stats().Alive)
	})
}

func TestNetFullBacklogRefuses(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		client, server := n.Provider(t, defaults), n.Provider(t, endpoint.Config{Backlog: 2})
		l := n.Listen(t, server)
		_, first := call(t, client, l)
		_, second := call(t, client, l)
		eventually(t, "a full backlog", func() bool { return server.Stats().Endpoints == 2 })

		_, third := call(t, client, l)
		require.ErrorIs(t, result(t, third), cm.ErrRefused)
		require.NotErrorAs(t, third.Err(), new(*cm.RejectError))
		succeed(t, getRequest(t, l).Accept(noData), getRequest(t, l).Accept(noData), first, second)
		testnet.Connect(t, client, l)
	})
}

func TestNetCancelledGetRequestLosesNothing(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		client, server := n.Provider(t, defaults), n.Provider(t, defaults)
		l := n.Listen(t, server)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := l.GetRequest(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		_, connect := call(t, client, l)
		eventually(t, "a request", func() bool { return server.Stats().Endpoints == 1 })
		_, err = l.GetRequest(cancelled())
		require.ErrorIs(t, err, context.Canceled)
		succeed(t, getRequest(t, l).Accept(noData), connect)
	})
}

func TestNetListenerCloseRejectsOnlyTheUntaken(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		_, answered := call(t, c.Client, c.Listener)
		taken := getRequest(t, c.Listener)
		_, untaken := call(t, c.Client, c.Listener)
		eventually(t, "a request in the backlog", func() bool { return c.Server.Stats().Endpoints == 3 })

		closeIt := func() {
			assert.NoError(t, c.Listener.Close())
			assert.Equal(t, endpoint.Alive{Endpoints: 2, IDs: 2}, c.Server.Stats().Alive)
		}
		together(closeIt, closeIt, closeIt)
		require.ErrorIs(t, result(t, untaken), cm.ErrRefused)
		_, err := c.Listener.GetRequest(t.Context())
		require.ErrorIs(t, err, net.ErrClosed)
		names(t, err, "get request", c.Listener.Addr().String())
		succeed(t, taken.Accept(noData), answered)
		tell(t, c.Active, c.Passive)
	})
}

func TestHoldTakesAPlaceInTheBacklog(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		client := n.Provider(t, defaults)
		l := n.Listen(t, n.Provider(t, endpoint.Config{Backlog: 1}))
		first, second := l.Hold(newEndpoint(t, client)), l.Hold(newEndpoint(t, client))
		first()
		first()
		_, err := client.Dial(testnet.Context(t), l.Addr().String(), noData)
		require.ErrorIs(t, err, cm.ErrRefused)
		second()
		testnet.Connect(t, client, l)
	})
}
