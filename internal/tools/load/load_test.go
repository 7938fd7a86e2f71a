package load

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, driver cm.Driver) *endpoint.Provider {
	t.Helper()
	p, err := endpoint.Open(driver, endpoint.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

func eachTransport(t *testing.T, test func(*testing.T, cm.Driver)) {
	for _, transport := range Transports {
		t.Run(transport.Name, func(t *testing.T) { test(t, transport.Driver(Options{})) })
	}
}

func TestAliveCountsWhatWasNotFreed(t *testing.T) {
	eachTransport(t, func(t *testing.T, driver cm.Driver) {
		p := open(t, driver)
		ep, err := p.NewEndpoint()
		require.NoError(t, err)
		assert.EqualError(t, Result{Leaked: alive(p)}.verdict(nil, false), "2 objects leaked", "the endpoint and its id")
		ep.Free()
		assert.Zero(t, alive(p))
	})
}
