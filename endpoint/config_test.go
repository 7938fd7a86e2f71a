package endpoint_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func TestOpenRefusesBadSettings(t *testing.T) {
	for want, config := range map[string]endpoint.Config{
		"Config.Workers is -1":                        {Workers: -1},
		"Config.Workers is 10001, want at most 10000": {Workers: 10_001},
		"Config.ConnectTimeout is -1s":                {ConnectTimeout: -time.Second},
		"Config.Backlog is -1":                        {Backlog: -1},
		"Config.Backlog is 1048577, want at most":     {Backlog: 1<<20 + 1},
		"Config.MaxEndpoints is -1":                   {MaxEndpoints: -1},
		"Config.MaxHandshakes is -1":                  {MaxHandshakes: -1},
		"Config.MaxRegistered is -1":                  {MaxRegistered: -1},
	} {
		p, err := endpoint.Open(sim.NewFabric(sim.Config{}), config)
		require.ErrorContains(t, err, want)
		assert.Nil(t, p)
	}
	_, err := endpoint.Open(nil, defaults)
	require.ErrorContains(t, err, "driver is nil")
	_, err = endpoint.Open(sim.NewFabric(sim.Config{DeviceDelay: -1}), defaults)
	require.ErrorContains(t, err, "DeviceDelay")
}

func TestSimLargestSettingsWork(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, endpoint.Config{
			ConnectTimeout: math.MaxInt64, MaxEndpoints: math.MaxInt, MaxRegistered: math.MaxInt64, MaxHandshakes: 1,
		})
		l := n.Listen(t, p)
		_, connects := burst(t, p, l, 3)
		time.Sleep(time.Hour)
		for _, connect := range connects {
			succeed(t, getRequest(t, l).Accept(noData), connect)
		}
		register(t, p, make([]byte, 8), cm.Local)
	})
}
