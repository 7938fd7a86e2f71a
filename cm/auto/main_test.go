package auto

import (
	"context"
	"errors"
	"flag"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

const (
	anyPort  = "127.0.0.1:0"
	patience = time.Minute
)

var long = flag.Bool("long", false, "run the tests of faults and time at full size")

func scale[T any](usual, full T) T {
	if *long {
		return full
	}
	return usual
}

func TestMain(m *testing.M) {
	if socket, end, ok := strings.Cut(os.Getenv(exitVariable), " "); ok {
		answerAndExit(unhurried(sockets[socket]), end)
	}
	_ = flag.Set("test.parallel", "32") // the tests mostly wait
	goleak.VerifyTestMain(m)
}

// onSocket is the driver on TCP, with the sockets that it makes.
type onSocket func(*net.TCPConn) socket

func (d onSocket) Open(options cm.Options) (cm.Transport, error) {
	return Driver{Paths: TCP}.open(options, system{newSocket: d})
}

var sockets = map[string]onSocket{"native": newSocket, "pump": newPump}

func eachSocket(t *testing.T, test func(*testing.T, onSocket)) {
	for name, d := range sockets {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, d)
		})
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}

func provider(t *testing.T, d cm.Driver) *endpoint.Provider { return providerWith(t, d, nil) }

func providerWith(t *testing.T, d cm.Driver, logger *slog.Logger) *endpoint.Provider {
	p := must(endpoint.Open(d, endpoint.Config{ConnectTimeout: patience, Logger: logger}))
	t.Cleanup(func() {
		if err := p.Close(); !errors.Is(err, cm.ErrUndelivered) {
			assert.NoError(t, err)
		}
	})
	return p
}

// connect returns both ends of a connection to addr, which leads to ln.
func connect(t *testing.T, active *endpoint.Endpoint, addr string, ln *endpoint.Listener) (_, passive *endpoint.Endpoint) {
	t.Helper()
	ctx := patient(t)
	request := active.Connect(addr, cm.Params{})
	passive, err := ln.GetRequest(ctx)
	require.NoError(t, err, "Connect's result: %v", request.Err())
	require.NoError(t, errors.Join(passive.Accept(cm.Params{}).Wait(ctx), request.Wait(ctx)))
	return active, passive
}

func dialError(t *testing.T, d cm.Driver, addr string) error {
	_, err := provider(t, d).Dial(patient(t), addr, cm.Params{})
	return err
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	require.Eventually(t, done, patience, time.Millisecond, what)
}

// mockServer calls serve for each TCP client, and returns its address.
func mockServer(t *testing.T, serve func(net.Conn)) string {
	ln := must(net.Listen("tcp", anyPort))
	var serving sync.WaitGroup
	serving.Go(func() {
		for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
			serving.Go(func() {
				defer c.Close()
				serve(c)
			})
		}
	})
	t.Cleanup(func() {
		_ = ln.Close()
		serving.Wait()
	})
	return ln.Addr().String()
}

// relay returns an address that leads to another, with what forward makes of the client's bytes.
func relay(t *testing.T, to string, forward func(server io.Writer, client io.Reader)) string {
	return mockServer(t, func(client net.Conn) {
		server := must(net.Dial("tcp", to))
		var back sync.WaitGroup
		back.Go(func() {
			_, _ = io.Copy(client, server)
			_ = client.Close()
		})
		forward(server, client)
		_ = server.Close()
		back.Wait()
	})
}

// mockClient sends the text to addr.
func mockClient(t *testing.T, addr, text string) net.Conn {
	c := must(net.Dial("tcp", addr))
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
	must(io.WriteString(c, text))
	return c
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func pair(t *testing.T, client *endpoint.Provider, ln *endpoint.Listener) (active, passive *endpoint.Endpoint) {
	t.Helper()
	return connect(t, must(client.NewEndpoint()), ln.Addr().String(), ln)
}
