package endpoint_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

func logTo(w io.Writer, level slog.Leveler) endpoint.Config {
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

func TestSimANewLevelAppliesToConnectionsThatExist(t *testing.T) {
	for others, within := range map[int]time.Duration{0: 0, 1000: 20 * time.Millisecond} {
		bubble(t, func(t *testing.T, n *testnet.Net) {
			var log strings.Builder
			var level slog.LevelVar
			client := n.Provider(t, logTo(&log, &level))
			active, _ := testnet.Connect(t, client, n.Listen(t, n.Provider(t, defaults)))
			for range others {
				newEndpoint(t, client).Free()
			}
			synctest.Wait()
			level.Set(slog.LevelDebug)
			time.Sleep(within)
			succeed(t, active.Disconnect())
			synctest.Wait()
			level.Set(slog.LevelInfo)
			require.NoError(t, client.Close())
			assert.Equal(t, 2, strings.Count(log.String(), "\n"))
			assert.Contains(t, log.String(), "from=connected to=disconnecting")
			assert.Contains(t, log.String(), "from=disconnecting to=disconnected")
		})
	}
}

// statsLevel is a level that cannot be had while the provider holds a lock.
type statsLevel struct{ p *endpoint.Provider }

func (l *statsLevel) Level() slog.Level {
	l.p.Stats()
	return slog.LevelInfo
}

func TestSimTheLevelIsNotAskedUnderALock(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		var log strings.Builder
		var level statsLevel
		level.p = n.Provider(t, logTo(&log, &level))
		active, _ := testnet.Connect(t, level.p, n.Listen(t, level.p))
		require.Error(t, result(t, active.Send(nil)))
		require.NoError(t, level.p.Close())
		assert.Contains(t, log.String(), "connection broke")
	})
}

func TestSimWarnsOfFailuresAtALimitedRate(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		var log strings.Builder
		client, l := n.Provider(t, logTo(&log, slog.LevelWarn)), n.Listen(t, n.Provider(t, defaults))
		breakOne := func(cause func(*endpoint.Endpoint)) {
			active, _ := testnet.Connect(t, client, l)
			cause(active)
			require.Error(t, result(t, active.NotifyDisconnect()))
		}
		noReceive := func(ep *endpoint.Endpoint) { ep.Send(nil) }
		for range 25 {
			breakOne(noReceive)
		}
		breakOne(func(ep *endpoint.Endpoint) { ep.Write([]byte("x"), cm.Remote{Len: 1, Key: 1}) })
		time.Sleep(10 * time.Second)
		breakOne(noReceive)
		require.NoError(t, client.Close())

		lines := slices.Collect(strings.Lines(log.String()))
		require.Len(t, lines, 12)
		assert.Contains(t, lines[0], `level=WARN msg="connection broke" transport=sim kind=protocol cause="disconnected: `)
		assert.Contains(t, lines[0], "remote="+l.Addr().String()+" endpoint=1\n")
		assert.Contains(t, lines[10], "kind=access")
		assert.Contains(t, lines[11], "suppressed=15")
		assert.EqualValues(t, 26, client.Stats().Failures.Protocol)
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
		synctest.Wait()
		for range 5000 {
			newEndpoint(t, p).Free()
		}
		_, err := p.Dial(t.Context(), "127.0.0.1:1", noData)
		require.Error(t, err)
		closed := background(func() { assert.NoError(t, p.Close()) })
		assert.False(t, finished(closed))
		close(release)
		require.True(t, finished(closed))
		assert.Equal(t, 1, strings.Count(log.String(), "records_dropped="))
		assert.Contains(t, log.String(), `msg="handshake failed"`, "debug records leave room for a warning")
	})
}
