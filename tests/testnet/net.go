package testnet

import (
	"cmp"
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// Patience bounds a wait that should succeed. It is enough for an emulated machine
// under the race detector.
const Patience = time.Minute

// Context returns a context that ends after [Patience], or with the test.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Net opens providers that reach each other.
type Net struct {
	Driver cm.Driver
	Host   string
	// Sync puts every provider in sync mode.
	Sync bool
	// MayLose is for a test that ends connections under their senders. Otherwise a loss
	// that only Close reports fails the test.
	MayLose bool
}

// AnyPort returns the address on which to listen.
func (n *Net) AnyPort() string { return net.JoinHostPort(n.Host, "0") }

// Provider opens a provider whose ConnectTimeout defaults to [Patience]. The test's
// end closes it, and fails if that leaves anything alive.
func (n *Net) Provider(t testing.TB, config endpoint.Config) *endpoint.Provider {
	t.Helper()
	config.Sync = config.Sync || n.Sync
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, Patience)
	p, err := endpoint.Open(n.Driver, config)
	require.NoError(t, err)
	t.Cleanup(func() {
		if err := p.Close(); !n.MayLose || !errors.Is(err, cm.ErrUndelivered) {
			assert.NoError(t, err)
		}
		assert.Zero(t, p.Stats().Alive, "after Close")
	})
	return p
}

// Listen listens on a free port.
func (n *Net) Listen(t testing.TB, p *endpoint.Provider) *endpoint.Listener {
	t.Helper()
	l, err := p.Listen(n.AnyPort())
	require.NoError(t, err)
	return l
}

// Pair is a connection between two providers.
type Pair struct {
	Client, Server  *endpoint.Provider
	Listener        *endpoint.Listener // of Server
	Active, Passive *endpoint.Endpoint // of Client and Server
}

// Pair opens two providers with default settings and connects them.
func (n *Net) Pair(t testing.TB) Pair {
	t.Helper()
	p := Pair{Client: n.Provider(t, endpoint.Config{}), Server: n.Provider(t, endpoint.Config{})}
	p.Listener = n.Listen(t, p.Server)
	p.Active, p.Passive = Connect(t, p.Client, p.Listener)
	return p
}

// Connect returns both ends of a new connection from client to l, which must have
// no other request.
func Connect(t testing.TB, client *endpoint.Provider, l *endpoint.Listener) (active, passive *endpoint.Endpoint) {
	t.Helper()
	ctx := Context(t)
	active, err := client.NewEndpoint()
	require.NoError(t, err)
	connect := active.Connect(l.Addr().String(), cm.Params{})
	passive, err = l.GetRequest(ctx)
	require.NoError(t, err, "Connect's result: %v", connect.Err())
	require.NoError(t, irp.WaitAll(ctx, passive.Accept(cm.Params{}), connect))
	return active, passive
}
