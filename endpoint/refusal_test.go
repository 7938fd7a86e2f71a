package endpoint_test

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestNetBadAddress(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, defaults)
		ep := newEndpoint(t, p)
		for addr, cause := range map[string]string{
			"":                  "missing address",
			"127.0.0.1":         "missing port",
			"127.0.0.1:":        "invalid port",
			"127.0.0.1:65536":   "invalid port",
			"127.0.0.1:-1":      "invalid port",
			"127.0.0.1:port":    "invalid port",
			"::1:80":            "too many colons",
			"[::1:80":           "missing ']'",
			"tcp://127.0.0.1:1": "too many colons",
		} {
			_, listenErr := p.Listen(addr)
			for op, err := range map[string]error{"listen": listenErr, "bind": ep.Bind(addr), "connect": ep.Connect(addr, noData).Err()} {
				require.ErrorContains(t, err, cause, "%s %q", op, addr)
				names(t, err, op, addr)
			}
		}
		require.ErrorContains(t, ep.Connect(n.AnyPort(), noData).Err(), "port 0")
		assert.Equal(t, endpoint.Idle, ep.State())
		assert.Equal(t, endpoint.Alive{Endpoints: 1, IDs: 1}, p.Stats().Alive)
	})
}

func TestNetOversizedPrivateData(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, defaults)
		l, limits, active := n.Listen(t, p), p.Limits(), newEndpoint(t, p)
		refused := func(limit int, try func([]byte) error) {
			t.Helper()
			err := try(make([]byte, limit+1))
			require.ErrorIs(t, err, cm.ErrLimit)
			require.ErrorContains(t, err, fmt.Sprint("at most ", limit))
		}
		refused(limits.ConnectData, func(b []byte) error {
			return active.Connect(l.Addr().String(), cm.Params{PrivateData: b}).Err()
		})
		connect := active.Connect(l.Addr().String(), noData)
		passive := getRequest(t, l)
		refused(limits.AcceptData, func(b []byte) error { return passive.Accept(cm.Params{PrivateData: b}).Err() })
		refused(limits.RejectData, passive.Reject)
		succeed(t, passive.Accept(noData), connect)
	})
}

func TestNetCallInTheWrongState(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		remote := cm.Remote{Len: 1, Key: 1}
		calls := map[string]func(*endpoint.Endpoint) error{
			"bind":              func(ep *endpoint.Endpoint) error { return ep.Bind(n.AnyPort()) },
			"connect":           func(ep *endpoint.Endpoint) error { return ep.Connect(c.Listener.Addr().String(), noData).Err() },
			"accept":            func(ep *endpoint.Endpoint) error { return ep.Accept(noData).Err() },
			"reject":            func(ep *endpoint.Endpoint) error { return ep.Reject(nil) },
			"disconnect":        func(ep *endpoint.Endpoint) error { return ep.Disconnect().Err() },
			"notify disconnect": func(ep *endpoint.Endpoint) error { return ep.NotifyDisconnect().Err() },
			"flush":             func(ep *endpoint.Endpoint) error { return ep.Flush().Err() },
			"send":              func(ep *endpoint.Endpoint) error { return ep.Send([]byte{1}).Err() },
			"recv":              func(ep *endpoint.Endpoint) error { return ep.Recv([]byte{1}).Err() },
			"write":             func(ep *endpoint.Endpoint) error { return ep.Write([]byte{1}, remote).Err() },
			"read":              func(ep *endpoint.Endpoint) error { return ep.Read([]byte{1}, remote).Err() },
		}
		refuses := func(ep *endpoint.Endpoint, state endpoint.State, want error, allowed ...string) {
			t.Helper()
			for op, try := range calls {
				if slices.Contains(allowed, op) {
					continue
				}
				err := try(ep)
				require.ErrorIs(t, err, want, "%s when %v", op, state)
				names(t, err, op, "")
				require.Equal(t, state, ep.State(), "after %s", op)
			}
		}

		active := newEndpoint(t, c.Client)
		refuses(active, endpoint.Idle, endpoint.ErrState, "bind", "connect", "recv")
		connect := active.Connect(c.Listener.Addr().String(), noData)
		passive := getRequest(t, c.Listener)
		refuses(active, endpoint.Connecting, endpoint.ErrState, "disconnect", "notify disconnect", "recv")
		refuses(passive, endpoint.Requested, endpoint.ErrState, "accept", "reject", "notify disconnect", "recv")
		succeed(t, passive.Accept(noData), connect)
		for _, ep := range []*endpoint.Endpoint{active, passive} {
			refuses(ep, endpoint.Connected, endpoint.ErrState, "disconnect", "notify disconnect", "flush", "send", "recv", "write", "read")
		}
		tell(t, active, passive)
		succeed(t, active.Disconnect(), passive.NotifyDisconnect())
		for _, ep := range []*endpoint.Endpoint{active, passive} {
			refuses(ep, endpoint.Disconnected, cm.ErrDisconnected, "disconnect", "notify disconnect", "flush")
			ep.Free()
			refuses(ep, endpoint.Freed, net.ErrClosed)
		}
		assert.Zero(t, c.Client.Stats().Requests)
	})
}

func TestNetMaxEndpoints(t *testing.T) {
	testnet.EachMode(t, func(t *testing.T, n *testnet.Net) {
		client, server := n.Provider(t, defaults), n.Provider(t, endpoint.Config{MaxEndpoints: 1})
		l, only := n.Listen(t, server), newEndpoint(t, server)
		_, err := server.NewEndpoint()
		require.ErrorIs(t, err, cm.ErrLimit)
		require.ErrorContains(t, err, "MaxEndpoints")
		_, connect := call(t, client, l)
		require.ErrorIs(t, result(t, connect), cm.ErrRefused)
		only.Free()
		testnet.Connect(t, client, l)
	})
}

func TestNetWatchersAreBounded(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		err := irp.ErrPending
		for i := 0; i < 10_000 && errors.Is(err, irp.ErrPending); i++ {
			err = c.Active.NotifyDisconnect().Err()
		}
		require.ErrorIs(t, err, cm.ErrLimit)
		tell(t, c.Passive, c.Active)
	})
}
