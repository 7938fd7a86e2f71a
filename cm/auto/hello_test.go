package auto

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
)

// says returns a server that answers any client with the text.
func says(t *testing.T, text string) string {
	return mockServer(t, func(c net.Conn) {
		_, _ = io.WriteString(c, text)
		_, _ = io.Copy(io.Discard, c)
	})
}

func TestServerOfAnotherKindIsNamed(t *testing.T) {
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	for name, addr := range map[string]string{
		"HTTP":         web.Listener.Addr().String(),
		"echo":         mockServer(t, func(c net.Conn) { _, _ = io.Copy(c, c) }),
		"speaks first": says(t, "SSH-2.0\r\n"),
		"endless":      says(t, magic+strings.Repeat("x", maxHello)),
		"few fields":   says(t, "wv-link 1\r\n\r\n"),
	} {
		err := dialError(t, Driver{}, addr)
		assert.ErrorIs(t, err, cm.ErrProtocol, name)
		assert.ErrorContains(t, err, "does not use auto.Driver", name)
	}
}

func TestIwarpPeer(t *testing.T) {
	plain, server := must(provider(t, iwarp.Driver{}).Listen(anyPort)), provider(t, Driver{})
	assert.ErrorContains(t, dialError(t, Driver{}, plain.Addr().String()), "does not use auto.Driver")

	assert.ErrorIs(t, dialError(t, iwarp.Driver{}, must(server.Listen(anyPort)).Addr().String()), cm.ErrProtocol)
	eventually(t, "the server to count it", func() bool { return server.Stats().Failures.Protocol > 0 })
}

func TestAnotherVersion(t *testing.T) {
	err := dialError(t, Driver{}, says(t, "wv-link 2 refusal 0\r\n\r\n"))
	assert.ErrorIs(t, err, cm.ErrProtocol)
	assert.ErrorContains(t, err, "the listener has version 2 of auto's protocol, and this side has version 1")

	ln := must(provider(t, Driver{}).Listen(anyPort))
	answer := must(bufio.NewReader(mockClient(t, ln.Addr().String(), "wv-link 2 request 0\r\n\r\n")).ReadString('\n'))
	assert.Regexp(t, "^wv-link 1 refusal 0 .*another version", answer)
}

func TestUnknownFeaturesAndLinesAreIgnored(t *testing.T) {
	const later = "wv-link 1 request ffffffffffffffffff\r\nPaths: many\r\n\r\n"
	ln := must(provider(t, Driver{}).Listen(anyPort))
	addr := relay(t, ln.Addr().String(), func(server io.Writer, client io.Reader) {
		_, _, _ = receiveHello(client)
		_, _ = io.Copy(server, io.MultiReader(strings.NewReader(later), client))
	})
	connect(t, must(provider(t, Driver{}).NewEndpoint()), addr, ln)
}

func TestHelloInPiecesOrWithFramesBehindIt(t *testing.T) {
	const text = "wv-link 1 accept 8\r\nmore\r\n\r\nframes"
	for want, r := range map[string]io.Reader{"frames": strings.NewReader(text), "": iotest.OneByteReader(strings.NewReader(text))} {
		h, rest, err := receiveHello(r)
		require.NoError(t, err)
		assert.Equal(t, hello{version: 1, role: roleAccept}, h)
		assert.Equal(t, want, string(rest))
	}
}

func TestReasonStaysInertText(t *testing.T) {
	err := dialError(t, Driver{}, says(t, "wv-link 1 refusal 0 no\x1b[2J\nforged\u202e"+strings.Repeat("x", 3000)+helloEnd))
	require.ErrorIs(t, err, cm.ErrRefused)
	assert.Contains(t, err.Error(), `no\x1b[2J\nforged\u202e`)
	assert.Less(t, len(err.Error()), 400)
}

func TestHealthCheckIsNoFailure(t *testing.T) {
	server := provider(t, Driver{})
	ln := must(server.Listen(anyPort))
	for _, linger := range []int{-1, 0} { // The second resets.
		c := mockClient(t, ln.Addr().String(), "").(*net.TCPConn)
		require.NoError(t, c.SetLinger(linger))
		require.NoError(t, c.Close())
	}
	pair(t, provider(t, Driver{}), ln) // which is accepted after those
	eventually(t, "the checks to be gone", func() bool { return server.Stats().Links.Open == 1 })
	assert.Equal(t, endpoint.Failures{}, server.Stats().Failures)
}

func TestSilentClientsAreBoundedAndKeepNobodyOut(t *testing.T) {
	const maxGreeting = 1024
	server := provider(t, Driver{MaxLinks: 1})
	ln := must(server.Listen(anyPort))
	oldest := mockClient(t, ln.Addr().String(), "")
	for range maxGreeting + 10 {
		mockClient(t, ln.Addr().String(), "")
	}
	pair(t, provider(t, Driver{}), ln)
	assert.Empty(t, must(io.ReadAll(oldest)))
	eventually(t, "the oldest to be gone", func() bool { return server.Stats().Links.Open <= maxGreeting })
}
