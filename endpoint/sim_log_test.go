package endpoint_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/testnet"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

func logTo(w io.Writer, level slog.Level) endpoint.Config {
	return endpoint.Config{Logger: slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))}
}

func TestSimLogsEachStateChange(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		var clientLog, serverLog, quiet strings.Builder
		client, server := n.Provider(t, logTo(&clientLog, slog.LevelDebug)), n.Provider(t, logTo(&serverLog, slog.LevelDebug))
		third := n.Provider(t, logTo(&quiet, slog.LevelInfo))
		l := n.Listen(t, server)
		active, passive := testnet.Connect(t, client, l)
		succeed(t, active.Disconnect(), passive.NotifyDisconnect())
		newEndpoint(t, third)
		require.NoError(t, errors.Join(client.Close(), server.Close(), third.Close()))

		for log, states := range map[*strings.Builder]string{
			&clientLog: "idle resolving connecting establishing connected disconnecting disconnected freed",
			&serverLog: "requested accepting connected disconnected freed",
		} {
			path, lines := strings.Fields(states), slices.Collect(strings.Lines(log.String()))
			require.Len(t, lines, len(path)-1)
			for i, line := range lines {
				assert.Contains(t, line, fmt.Sprintf("transport=sim from=%s to=%s", path[i], path[i+1]))
				assert.Contains(t, line, l.Addr().String())
			}
		}
		assert.Empty(t, quiet.String())
	})
}

func TestSimPeersBytesStayInert(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		var log strings.Builder
		client := n.Provider(t, logTo(&log, slog.LevelDebug))
		l := n.Listen(t, n.Provider(t, defaults))
		_, connect := call(t, client, l)
		require.NoError(t, getRequest(t, l).Reject([]byte("no\x1b[2J\n")))
		require.ErrorContains(t, result(t, connect), `"no\x1b[2J\n"`)
		require.NoError(t, client.Close())
		assert.Contains(t, log.String(), `cause="disconnected: rejected by the peer`)
		assert.NotContains(t, log.String(), "\x1b")
	})
}

func TestSimStuckLoggerDelaysOnlyClose(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		var log strings.Builder
		var p *endpoint.Provider
		release := make(chan struct{})
		p = n.Provider(t, logTo(writerFunc(func(b []byte) (int, error) {
			<-release
			p.Stats() // no lock is held
			return log.Write(b)
		}), slog.LevelDebug))
		testnet.Connect(t, p, n.Listen(t, p))
		for range 5000 {
			newEndpoint(t, p).Free()
		}
		closed := background(func() { assert.NoError(t, p.Close()) })
		assert.False(t, finished(closed))
		close(release)
		require.True(t, finished(closed))
		assert.Equal(t, 1, strings.Count(log.String(), "records_dropped="))
	})
}
