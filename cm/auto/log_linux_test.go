package auto_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

// Whichever side moves first closes the old wire, and the other may see that before it has the new one.
func TestAMoveToABetterPathIsLoggedWithoutACause(t *testing.T) {
	n := &testnet.Net{Driver: auto.Driver{Paths: auto.SharedMemory | auto.TCP}, Host: "127.0.0.1"}
	for range 10 {
		var log strings.Builder
		p := n.Provider(t, endpoint.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		active, passive := testnet.Connect(t, p, n.Listen(t, p))
		moved := func() bool { return active.Stats().Path == "shm" && passive.Stats().Path == "shm" }
		require.Eventually(t, moved, testnet.Patience, time.Millisecond)
		active.Free()
		passive.Free()
		require.NoError(t, p.Close())
		assert.Contains(t, log.String(), "link changed its wire")
		assert.NotContains(t, log.String(), `cause="disconnected`)
	}
}
