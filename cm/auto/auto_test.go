package auto

import (
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

func TestOpenChecksTheDriver(t *testing.T) {
	for field, d := range map[string]Driver{
		"MaxConnections": {MaxConnections: -1},
		"Paths":          {Paths: 1 << 7},
		"LinksPerPath":   {LinksPerPath: 65},
		"MaxLinks":       {MaxLinks: -1},
		"IdleTimeout":    {IdleTimeout: -1},
		"PeerTimeout":    {PeerTimeout: time.Second},
	} {
		_, err := d.Open(cm.Options{})
		assert.ErrorContains(t, err, field)
	}
}

func TestLimits(t *testing.T) {
	client, ln := provider(t, Driver{}), must(provider(t, Driver{MaxConnections: 1, MaxLinks: 1}).Listen(anyPort))
	pair(t, client, ln)
	_, err := client.Dial(patient(t), ln.Addr().String(), cm.Params{})
	assert.ErrorIs(t, err, cm.ErrLimit)
	assert.ErrorContains(t, err, "Driver.MaxConnections")

	err = dialError(t, Driver{}, ln.Addr().String())
	assert.ErrorIs(t, err, cm.ErrRefused)
	assert.ErrorContains(t, err, "it has 1, which is its Driver.MaxLinks")
}

func TestIdleTimeout(t *testing.T) {
	client, server := provider(t, Driver{}), provider(t, Driver{IdleTimeout: time.Millisecond})
	active, _ := pair(t, client, must(server.Listen(anyPort)))
	active.Free()
	require.Eventually(t, func() bool { return client.Stats().Links.Open+server.Stats().Links.Open == 0 }, 20*time.Second, time.Millisecond)
	assert.EqualValues(t, 1, client.Stats().Links.Established)
	assert.Zero(t, client.Stats().Links.Broken)
}

func TestHosts(t *testing.T) {
	reaches := map[string][]string{"": {"127.0.0.1", "localhost", ""}, "localhost": {"localhost", "LocalHost"}}
	if probe, err := net.Listen("tcp", "[::1]:0"); err == nil {
		require.NoError(t, probe.Close())
		reaches["::1"], reaches["::"] = []string{"::1", "0:0::1"}, []string{"::1", "127.0.0.1"}
	}
	client, server := provider(t, Driver{}), provider(t, Driver{})
	for listen, hosts := range reaches {
		ln := must(server.Listen(net.JoinHostPort(listen, "0")))
		_, port, _ := net.SplitHostPort(ln.Addr().String())
		for _, host := range hosts {
			active, passive := connect(t, must(client.NewEndpoint()), net.JoinHostPort(host, port), ln)
			assert.Equal(t, active.RemoteAddr().String(), passive.LocalAddr().String(), "%q to %q", host, listen)
			assert.Equal(t, active.LocalAddr().String(), passive.RemoteAddr().String(), "%q to %q", host, listen)
		}
	}
}

func TestBindHoldsAPortThatTheServerSees(t *testing.T) {
	client, ln := provider(t, Driver{}), must(provider(t, Driver{}).Listen(anyPort))
	active := must(client.NewEndpoint())
	require.NoError(t, active.Bind("localhost:0"))
	bound := active.LocalAddr().String()
	_, passive := connect(t, active, ln.Addr().String(), ln)
	assert.Equal(t, bound, passive.RemoteAddr().String())
	assert.ErrorIs(t, must(client.NewEndpoint()).Bind(bound), syscall.EADDRINUSE)
}
