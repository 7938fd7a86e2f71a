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
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestNetLifeOfAConnection(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		client, server := n.Provider(t, defaults), n.Provider(t, defaults)
		l, limits := n.Listen(t, server), client.Limits()
		active := newEndpoint(t, client)
		assert.Equal(t, endpoint.Idle, active.State())
		assert.Nil(t, active.LocalAddr())
		assert.Nil(t, active.RemoteAddr())
		assert.Nil(t, active.PrivateData())

		data := pattern(limits.ConnectData, 1)
		connect := active.Connect(l.Addr().String(), cm.Params{PrivateData: data})
		clear(data) // it was copied
		passive := getRequest(t, l)
		assert.Equal(t, endpoint.Connecting, active.State())
		assert.Equal(t, endpoint.Requested, passive.State())
		require.ErrorIs(t, connect.Err(), irp.ErrPending)
		assert.Equal(t, endpoint.Alive{Endpoints: 1, IDs: 1, Requests: 1}, client.Stats().Alive)
		same(t, pattern(limits.ConnectData, 1), passive.PrivateData())

		data = pattern(limits.AcceptData, 2)
		accept := passive.Accept(cm.Params{PrivateData: data})
		clear(data)
		succeed(t, connect, accept)
		assert.Equal(t, endpoint.Connected, active.State())
		assert.Equal(t, endpoint.Connected, passive.State())
		assert.Equal(t, l.Addr().String(), active.RemoteAddr().String())
		assert.Equal(t, l.Addr().String(), passive.LocalAddr().String())
		assert.Equal(t, active.LocalAddr().String(), passive.RemoteAddr().String())

		ends := []*irp.Request{active.NotifyDisconnect(), passive.NotifyDisconnect()}
		assert.Equal(t, endpoint.Alive{Endpoints: 1, Listeners: 1, IDs: 1, Requests: 1}, server.Stats().Alive)
		succeed(t, active.Disconnect())
		succeed(t, ends...)
		for _, ep := range []*endpoint.Endpoint{active, passive} {
			assert.Equal(t, endpoint.Disconnected, ep.State())
			succeed(t, ep.Disconnect(), ep.NotifyDisconnect())
			ep.Free()
			assert.Equal(t, endpoint.Freed, ep.State())
		}
		same(t, pattern(limits.AcceptData, 2), active.PrivateData())
		assert.Zero(t, client.Stats().Alive)
		assert.Equal(t, endpoint.Alive{Listeners: 1}, server.Stats().Alive)
	})
}

func TestNetDial(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t) // its connection keeps other programs off the port
		addr, before := c.Listener.Addr().String(), c.Client.Stats().Alive
		dial := func(ctx context.Context) error {
			ep, err := c.Client.Dial(ctx, addr, noData)
			if err == nil {
				assert.Equal(t, endpoint.Connected, ep.State())
				ep.Free()
			}
			assert.Equal(t, before, c.Client.Stats().Alive)
			return err
		}
		fails := func(ctx context.Context, want error) {
			t.Helper()
			err := dial(ctx)
			require.ErrorIs(t, err, want)
			names(t, err, "connect", addr)
		}

		done := background(func() { assert.NoError(t, dial(testnet.Context(t))) })
		getRequest(t, c.Listener).Accept(noData)
		receive(t, done)

		fails(cancelled(), context.Canceled)
		require.NoError(t, c.Listener.Close())
		fails(testnet.Context(t), cm.ErrRefused)
		require.NoError(t, c.Client.Close())
		before = endpoint.Alive{}
		fails(testnet.Context(t), net.ErrClosed)
	})
}

func TestNetRejectSurvivesTeardown(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		client, server := n.Provider(t, defaults), n.Provider(t, defaults)
		l, limit := n.Listen(t, server), client.Limits().RejectData
		rejectedWith := func(data []byte, connect *irp.Request) {
			t.Helper()
			var rejected *cm.RejectError
			require.ErrorAs(t, result(t, connect), &rejected)
			require.NotErrorIs(t, connect.Err(), cm.ErrRefused)
			names(t, connect.Err(), "connect", l.Addr().String())
			same(t, asReceived(client, data, limit), rejected.Data)
		}

		_, connect := call(t, client, l)
		getRequest(t, l).Free()
		rejectedWith(nil, connect)

		active, connect := call(t, client, l)
		passive, data := getRequest(t, l), pattern(limit, 1)
		require.NoError(t, passive.Reject(data))
		clear(data)
		assert.Equal(t, endpoint.Disconnected, passive.State())
		require.NoError(t, server.Close())
		rejectedWith(pattern(limit, 1), connect)
		assert.Equal(t, endpoint.Disconnected, active.State())
	})
}

func TestNetBind(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, defaults)
		l, active := n.Listen(t, p), newEndpoint(t, p)
		err := active.Bind(l.Addr().String())
		require.ErrorIs(t, err, syscall.EADDRINUSE)
		names(t, err, "bind", l.Addr().String())

		require.NoError(t, active.Bind(n.AnyPort()))
		require.ErrorIs(t, active.Bind(n.AnyPort()), endpoint.ErrState)
		local := active.LocalAddr().String()
		connect := active.Connect(l.Addr().String(), noData)
		passive := getRequest(t, l)
		succeed(t, passive.Accept(noData), connect)
		assert.Equal(t, local, passive.RemoteAddr().String())
	})
}

func TestNetSilentPeer(t *testing.T) {
	t.Parallel()
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		client := n.Provider(t, endpoint.Config{ConnectTimeout: 20 * time.Millisecond})
		l := n.Listen(t, n.Provider(t, defaults))
		active, connect := call(t, client, l)
		err := result(t, connect)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "within 20ms")
		names(t, err, "connect", l.Addr().String())
		var netErr net.Error
		require.ErrorAs(t, err, &netErr)
		assert.True(t, netErr.Timeout())
		require.ErrorIs(t, result(t, active.NotifyDisconnect()), cm.ErrDisconnected)
	})
}

// The passive side need not notice before it answers, and its answer may even succeed.
func TestNetClientGivesUp(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		client, server := n.Provider(t, defaults), n.Provider(t, defaults)
		l := n.Listen(t, server)
		for want, giveUp := range map[error]func(*endpoint.Endpoint, *irp.Request){
			context.Canceled:   func(_ *endpoint.Endpoint, connect *irp.Request) { connect.Cancel() },
			cm.ErrDisconnected: func(ep *endpoint.Endpoint, _ *irp.Request) { succeed(t, ep.Disconnect()) },
		} {
			active, connect := call(t, client, l)
			in, passive := active.Recv(make([]byte, 8)), getRequest(t, l)
			giveUp(active, connect)
			require.ErrorIs(t, result(t, connect), want)
			require.ErrorIs(t, result(t, in), cm.ErrDisconnected)
			require.NotErrorIs(t, in.Err(), context.Canceled)

			if err := result(t, passive.Accept(noData)); err != nil {
				require.ErrorIs(t, err, cm.ErrDisconnected)
			}
			_ = result(t, passive.NotifyDisconnect())
			assert.Equal(t, endpoint.Disconnected, passive.State())
		}
		testnet.Connect(t, client, l)
	})
}

func TestNetBurstOfConnects(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		const burst, turns = 40, 4
		client := n.Provider(t, endpoint.Config{MaxHandshakes: turns})
		l := n.Listen(t, n.Provider(t, endpoint.Config{Backlog: turns}))
		var reqs []*irp.Request
		for range burst {
			_, connect := call(t, client, l)
			reqs = append(reqs, connect)
		}
		for range burst {
			reqs = append(reqs, getRequest(t, l).Accept(noData))
		}
		succeed(t, reqs...)
	})
}
