package rdmanet

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func autoNet() *testnet.Net { return &testnet.Net{Driver: auto.Driver{}, Host: "127.0.0.1"} }

// dialPlain connects over TCP, and writes text.
func dialPlain(t *testing.T, l net.Listener, text string) *net.TCPConn {
	c, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(testnet.Patience)))
	write(t, c, []byte(text))
	return c.(*net.TCPConn)
}

func acceptPlain(t *testing.T, l net.Listener) *endpoint.PlainConn {
	c, err := l.Accept()
	require.NoError(t, err)
	return c.(*endpoint.PlainConn)
}

func awaitUnclaimed(t *testing.T, l net.Listener, clients int64) {
	require.Eventually(t, func() bool { return l.(*listener).unclaimed.Load() == clients+1 }, testnet.Patience, time.Millisecond)
}

func expectReset(t *testing.T, c net.Conn) {
	t.Helper()
	got, err := io.ReadAll(c)
	assert.Empty(t, got)
	require.Error(t, err)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestHTTPForBothKindsOfClientOnOnePort(t *testing.T) {
	k := newLink(t, autoNet(), ListenConfig{PlainClients: true})
	server := http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.URL.Path) })}
	var serving sync.WaitGroup
	defer serving.Wait()
	defer server.Close()
	serving.Go(func() { _ = server.Serve(k.listener) })

	for path, transport := range map[string]*http.Transport{
		"/plain": {},
		"/wv":    {DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) { return Dial(ctx, k.client, addr) }},
	} {
		response, err := (&http.Client{Transport: transport}).Get("http://" + k.addr() + path)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, errors.Join(err, response.Body.Close()))
		assert.Equal(t, path, string(body))
		transport.CloseIdleConnections()
	}
	assert.Empty(t, k.server.RecentFailures())
}

func TestPlainClientThatStartsLikeAHello(t *testing.T) {
	k := newLink(t, autoNet(), ListenConfig{PlainClients: true})
	for _, rest := range []string{"", "e" + string(random(2000))} {
		client := dialPlain(t, k.listener, "wv-lin")
		write(t, client, []byte(rest))
		require.NoError(t, client.CloseWrite())
		c := acceptPlain(t, k.listener)
		assert.Equal(t, client.LocalAddr().String(), c.RemoteAddr().String())
		assert.Equal(t, k.addr(), c.LocalAddr().String())

		require.NoError(t, c.SetReadDeadline(time.Unix(1, 0)))
		_, err := c.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.NoError(t, c.SetReadDeadline(time.Time{}))
		expectStream(t, c, "wv-lin"+rest, nil)

		write(t, c, []byte("answer"))
		require.NoError(t, c.CloseWrite())
		expectStream(t, client, "answer", nil)
		require.NoError(t, c.Close())
	}
}

func TestPlainClientNeedsTheSettingAndAuto(t *testing.T) {
	k := newLink(t, autoNet(), ListenConfig{})
	answer, _ := io.ReadAll(dialPlain(t, k.listener, "GET /"))
	assert.Contains(t, string(answer), "does not use auto.Driver")

	_, err := (&ListenConfig{PlainClients: true}).Listen(simNet(t).Provider(t, endpoint.Config{}), "127.0.0.1:0")
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestPlainClientIsChecked(t *testing.T) {
	verdicts := make(chan bool, 1)
	k := newLink(t, autoNet(), ListenConfig{PlainClients: true, Check: func(_ context.Context, _ net.Addr, data []byte) ([]byte, bool) {
		assert.Empty(t, data)
		return []byte("reply"), <-verdicts
	}})
	verdicts <- false
	expectReset(t, dialPlain(t, k.listener, "first"))

	verdicts <- true
	client := dialPlain(t, k.listener, "second")
	require.NoError(t, client.CloseWrite())
	c := acceptPlain(t, k.listener)
	expectStream(t, c, "second", nil)
	require.NoError(t, c.Close())
	expectStream(t, client, "", nil)
}

func TestPlainClientHasAPlaceInTheBacklog(t *testing.T) {
	p := autoNet().Provider(t, endpoint.Config{Backlog: 1})
	l, err := (&ListenConfig{PlainClients: true}).Listen(p, "127.0.0.1:0")
	require.NoError(t, err)
	dialPlain(t, l, "first")
	awaitUnclaimed(t, l, 1)
	expectReset(t, dialPlain(t, l, "second"))
	assert.EqualValues(t, 1, p.Stats().BacklogDrops)
	require.NoError(t, acceptPlain(t, l).Close())

	unaccepted := dialPlain(t, l, "third")
	awaitUnclaimed(t, l, 1)
	require.ErrorIs(t, l.Close(), cm.ErrUnreceived)
	expectReset(t, unaccepted)
	assert.Len(t, p.RecentFailures(), 1)
}

func TestShutdownWaitsForAPlainClient(t *testing.T) {
	k := newLink(t, autoNet(), ListenConfig{PlainClients: true})
	served := dialPlain(t, k.listener, "first")
	awaitUnclaimed(t, k.listener, 1)
	cut := dialPlain(t, k.listener, "second")
	awaitUnclaimed(t, k.listener, 2)

	ctx, giveUp := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- k.server.Shutdown(ctx) }()
	<-k.listener.(*listener).checks.Done()
	c, open := acceptPlain(t, k.listener), acceptPlain(t, k.listener)
	write(t, c, []byte("answer"))
	require.NoError(t, c.Close())
	expectStream(t, served, "answer", nil)

	giveUp()
	require.ErrorIs(t, <-stopped, context.Canceled)
	expectReset(t, cut)
	_, err := open.Read(make([]byte, 1))
	assert.ErrorIs(t, err, net.ErrClosed)
}
