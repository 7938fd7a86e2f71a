package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// start serves on TCP in this process until the test ends, and returns the address.
func start(t *testing.T, o options, serve func(context.Context, options, net.Listener) error) string {
	ln, err := net.Listen("tcp", anyPort)
	require.NoError(t, err)
	var server errgroup.Group
	server.Go(func() error { return serve(t.Context(), o, ln) })
	t.Cleanup(func() {
		assert.NoError(t, ln.Close())
		assert.ErrorIs(t, server.Wait(), net.ErrClosed)
	})
	return ln.Addr().String()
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
	o := options{size: 1000, conns: 2, duration: 5 * time.Millisecond}
	for _, name := range []string{"trips", "stream", "copy", "dial", "http"} {
		t.Run(name, func(t *testing.T) {
			addr := start(t, o, works[name].serve)
			figure, err := works[name].measure(o, func() (net.Conn, error) { return net.Dial("tcp", addr) })
			require.NoError(t, err)
			assert.Positive(t, figure)

			_, err = works[name].measure(o, func() (net.Conn, error) {
				conn, err := net.Dial("tcp", addr)
				return spoiler{conn}, err
			})
			assert.ErrorContains(t, err, "not the data that was sent")
		})
	}
}

func TestRelayDelaysAndKeepsTheWholeStream(t *testing.T) {
	o := options{size: 1000, relay: 20 * time.Millisecond}
	o.target = start(t, o, serveEcho)
	conn, err := net.Dial("tcp", start(t, o, serveRelay))
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(10*time.Second)))

	began := time.Now()
	require.NoError(t, checkEcho(conn, o.size))
	assert.GreaterOrEqual(t, time.Since(began), o.relay)

	sent := make([]byte, 1000*o.size)
	_, _ = rand.Read(sent)
	_, err = conn.Write(sent)
	require.NoError(t, err)
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(sent, got))
}
