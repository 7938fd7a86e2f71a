package endpoint_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/shm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func TestAClientBeyondATransportsLimitIsCounted(t *testing.T) {
	for limit, driver := range map[string]cm.Driver{
		"MaxClients": shm.Driver{MaxClients: 1},
		"MaxLinks":   mux.Driver{Over: iwarp.Driver{}, MaxLinks: 1},
	} {
		t.Run(limit, func(t *testing.T) {
			n := &testnet.Net{Driver: driver, Host: "127.0.0.1"}
			c := n.Pair(t)
			_, connect := call(t, n.Provider(t, defaults), c.Listener)
			require.ErrorIs(t, result(t, connect), cm.ErrRefused)
			// The server counts a client once it has answered it.
			require.Eventually(t, func() bool { return len(c.Server.RecentFailures()) > 0 }, 10*time.Second, time.Millisecond)
			require.Equal(t, endpoint.Failures{Refused: 1}, c.Server.Stats().Failures)
			assert.ErrorContains(t, c.Server.RecentFailures()[0].Err, limit)
		})
	}
}
