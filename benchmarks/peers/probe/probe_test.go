package main

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/internal/meter"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// start serves on TCP until the test ends, and returns p with the server's address.
func start(t *testing.T, p probe, serve func(probe) net.Addr) probe {
	p.network = goNet("tcp", anyPort)
	ln, err := p.listen()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, ln.Close()) })
	p.listen = func() (net.Listener, error) { return ln, nil }
	p.addr = serve(p).String()
	return p
}

// spoiler changes the last byte of each Write.
type spoiler struct{ net.Conn }

func (s spoiler) Write(p []byte) (int, error) {
	p = bytes.Clone(p)
	p[len(p)-1]++
	return s.Conn.Write(p)
}

// The frames of gRPC would be spoiled before its data, so that is left out.
func TestSpoiledDataGivesNoFigure(t *testing.T) {
	for name, stream := range map[string]bool{"trips": false, "stream": true, "buffered": true, "copy": true, "dial": false, "http": false} {
		t.Run(name, func(t *testing.T) {
			p := start(t, probe{Conns: meter.Conns{Stream: stream, Size: 1000, Count: 2, Duration: 5 * time.Millisecond}}, works[name].serve)
			got, err := works[name].measure(p)
			require.NoError(t, err)
			assert.Positive(t, got["per_second"])

			p.dial = func(addr string) (net.Conn, error) {
				conn, err := net.Dial("tcp", addr)
				return spoiler{conn}, err
			}
			_, err = works[name].measure(p)
			assert.ErrorContains(t, err, "not the data that was sent")
		})
	}
}

func TestRelayDelaysAndKeepsTheWholeStream(t *testing.T) {
	p := start(t, probe{Conns: meter.Conns{Size: 1000, Duration: 20 * time.Millisecond}}, serveEach(answer))
	conn, err := start(t, p, serveRelay).connect()
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(10*time.Second)))

	began := time.Now()
	require.NoError(t, meter.Exchange(conn, make([]byte, p.Size), make([]byte, p.Size)))
	assert.GreaterOrEqual(t, time.Since(began), p.Duration)

	sent := make([]byte, 1000*p.Size)
	_, _ = rand.Read(sent)
	_, err = conn.Write(sent)
	require.NoError(t, err)
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(sent, got))
}

func TestTLSIsMutualAndResumes(t *testing.T) {
	p := probe{Conns: meter.Conns{Size: 1}, network: openNetwork("tcp", loadTLS(t.TempDir()))}
	ln := must(p.listen())
	defer ln.Close()
	p.listen = func() (net.Listener, error) { return ln, nil }
	states := make(chan tls.ConnectionState, 1)
	p.addr = serveEach(func(p probe, conn net.Conn) error {
		defer func() { states <- conn.(*tls.Conn).ConnectionState() }()
		return answer(p, conn)
	})(p).String()
	for _, resumes := range []bool{false, true} {
		require.NoError(t, p.cycle([]byte{1}, []byte{0}))
		state := <-states
		assert.Equal(t, resumes, state.DidResume)
		assert.NotEmpty(t, state.VerifiedChains)
	}
}
