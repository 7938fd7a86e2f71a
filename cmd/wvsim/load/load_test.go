package load

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, driver cm.Driver) *endpoint.Provider {
	return (&testnet.Net{Driver: driver}).Provider(t, endpoint.Config{})
}

func TestWhatWasNotFreedCountsAsLeaked(t *testing.T) {
	b := Bench{Driver: sim.NewFabric(sim.Config{})}
	leaked, err := b.between(nil, nil, func(p *endpoint.Provider, _ string, _ func()) error {
		_, err := p.NewEndpoint()
		return err
	})
	assert.ErrorContains(t, err, "leaked")
	assert.Equal(t, 2, leaked, "the endpoint and its id")
}

func TestAServerOnEveryAddressIsReachedOnLoopback(t *testing.T) {
	p := open(t, sim.NewFabric(sim.Config{}))
	for addr, want := range map[string]string{"[::]:7": "127.0.0.1:7", "0.0.0.0:7": "127.0.0.1:7", "[::1]:7": "[::1]:7"} {
		s, err := harness.Serve(p, addr, nil)
		require.NoError(t, err)
		assert.Equal(t, want, s.Addr())
		require.NoError(t, s.Close())
	}
}
