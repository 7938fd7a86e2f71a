package auto

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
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
	} {
		err := dialError(t, Driver{}, addr)
		assert.ErrorIs(t, err, cm.ErrProtocol, name)
		assert.ErrorContains(t, err, "does not use auto.Driver", name)
	}
}

// helloText returns a hello of this version, without its end.
func helloText(role, features, details string) string {
	return fmt.Sprintf("wv-link 1 %s %s\r\n%08x %s", role, features, crc32.ChecksumIEEE([]byte(details)), details)
}

func TestMalformedAnswer(t *testing.T) {
	for name, text := range map[string]string{
		"few fields":   "wv-link 1",
		"no details":   "wv-link 1 accept 0",
		"wrong CRC":    "wv-link 1 accept 0\r\n00000000 {}",
		"not JSON":     helloText(roleAccept, "0", "{"),
		"no secret":    helloText(roleAccept, "0", "{}"),
		"short secret": helloText(roleAccept, "0", `{"secret":"AAAA"}`),
		"bad address":  helloText(roleAccept, "0", `{"offers":{"tcp":["x"]}}`),
	} {
		assert.ErrorIs(t, dialError(t, Driver{}, says(t, text+helloEnd)), errDamagedHello, name)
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
	answer, _, err := receiveHello(mockClient(t, ln.Addr().String(), "wv-link 2 request 0\r\n\r\n"))
	require.NoError(t, err)
	assert.Equal(t, roleRefusal, answer.role)
	assert.Contains(t, answer.Reason, "another version")
}

func TestUnknownFeaturesAndLinesAreIgnored(t *testing.T) {
	later := helloText(roleRequest, "ffffffffffffffffff", `{"paths":255,"more":1}`) + "\r\nPaths: many" + helloEnd
	ln := must(provider(t, Driver{}).Listen(anyPort))
	addr := relay(t, ln.Addr().String(), func(server io.Writer, client io.Reader) {
		_, _, _ = receiveHello(client)
		_, _ = io.Copy(server, io.MultiReader(strings.NewReader(later), client))
	})
	connect(t, must(provider(t, Driver{}).NewEndpoint()), addr, ln)
}

func TestHelloInPiecesOrWithFramesBehindIt(t *testing.T) {
	text := helloText(roleAccept, "8", "{}") + "\r\nmore\r\n\r\nframes"
	for want, r := range map[string]io.Reader{"frames": strings.NewReader(text), "": iotest.OneByteReader(strings.NewReader(text))} {
		h, rest, err := receiveHello(r)
		require.NoError(t, err)
		assert.Equal(t, hello{version: 1, role: roleAccept}, h)
		assert.Equal(t, want, string(rest))
	}
}

func TestNoFlippedBitLeavesAReaderWaiting(t *testing.T) {
	var text bytes.Buffer
	want := details{Token: []byte("token"), Asks: true}
	require.NoError(t, sendHello(&text, roleRequest, want))
	for bit := range 8 * text.Len() {
		damaged := bytes.Clone(text.Bytes())
		damaged[bit/8] ^= 1 << (bit % 8)
		h, _, err := receiveHello(io.MultiReader(bytes.NewReader(damaged), iotest.ErrReader(iotest.ErrTimeout)))
		require.NotErrorIs(t, err, iotest.ErrTimeout, "%q", damaged)
		if err == nil && h.version == version {
			assert.Equal(t, want, h.details, "%q", damaged)
		}
	}
}

func TestReasonStaysInertText(t *testing.T) {
	var refusal strings.Builder
	require.NoError(t, sendHello(&refusal, roleRefusal, details{Reason: "no\x1b[2J\nforged\u202e" + strings.Repeat("x", 3000)}))
	err := dialError(t, Driver{}, says(t, refusal.String()))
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

func TestProxyIsNoticedEvenIfItHasTheClientsPort(t *testing.T) {
	for _, c := range []struct {
		name, from, to, local, remote string
		unproxied                     bool
	}{
		{"direct", "127.0.0.1:5000", "127.0.0.1:80", "127.0.0.1:80", "127.0.0.1:5000", true},
		{"another port", "127.0.0.1:5000", "127.0.0.1:81", "127.0.0.1:80", "127.0.0.1:5001", false},
		{"the same port", "127.0.0.1:5000", "127.0.0.1:81", "127.0.0.1:80", "127.0.0.1:5000", false},
		{"the same port on a card", "192.0.2.1:5000", "192.0.2.1:81", "192.0.2.1:80", "192.0.2.1:5000", false},
		{"a service's address", "192.0.2.1:5000", "192.0.2.9:80", "192.0.2.2:80", "192.0.2.1:5000", true},
	} {
		parse := netip.MustParseAddrPort
		assert.Equal(t, c.unproxied, details{From: parse(c.from), To: parse(c.to)}.unproxied(parse(c.local), parse(c.remote)), c.name)
	}
}
