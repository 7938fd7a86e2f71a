package shm

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/ring/segment"
)

// dialSocket returns a mock client's socket.
func dialSocket(t *testing.T, addr string) *net.UnixConn {
	a := netip.MustParseAddrPort(addr)
	socket := must(net.DialUnix("unix", nil, &net.UnixAddr{Name: (&address{a.Addr(), a.Port()}).socketName()}))
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

// mockListener returns an address, and the socket on which its clients arrive.
func mockListener(t *testing.T) (string, *net.UnixListener) {
	b := must(bind(anyPort))
	defer b.close()
	ln := must(listenOn(b.sockets[0])).(*net.UnixListener)
	t.Cleanup(func() { _ = ln.Close() })
	return b.addr.public().String(), ln
}

// oldWelcome is that of version 3: a verdict, a number of slabs and an address follow the version.
const oldWelcome = "wv-shm\x00\x03" + "\x00" + "\x00\x01\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff\x7f\x00\x00\x01"

func TestBadWelcome(t *testing.T) {
	for want, messages := range map[string][][]byte{
		"the listener has shm version 3, and this side has version 4": {[]byte(oldWelcome)},
		"the listener has shm version 5, and this side has version 4": {[]byte("wv-shm\x00\x05")},
		"not wv's shm transport":      {[]byte("220 hello, this is some other protocol\r\n")},
		"cut short":                   {welcome()[:welcomeSize-1]},
		"not a sealed memory segment": {[]byte("wv-shm\x00\x04" + "\xff\xff\xff\xff"), {byte(admitted)}},
	} {
		addr, ln := mockListener(t)
		baseline, short := held(), must(segment.Create("short", 4096))
		connect := must(provider(t, Driver{}).NewEndpoint()).Connect(addr, cm.Params{})
		socket := must(ln.AcceptUnix())
		for _, message := range messages {
			_, _, err := socket.WriteMsgUnix(message, unix.UnixRights(short), nil)
			require.NoError(t, err)
		}
		require.NoError(t, errors.Join(unix.Close(short), socket.Close()))
		assert.ErrorIs(t, connect.Wait(forever), cm.ErrProtocol)
		assert.ErrorContains(t, connect.Err(), want)
		returnsTo(t, baseline)
	}
}

// A client of version 3 says nothing, reads once, and names the version that it finds there.
func TestOlderClientLearnsTheVersion(t *testing.T) {
	server, addr := serveHere(t, Driver{}, anyPort)
	baseline, socket, b := held(), dialSocket(t, addr), make([]byte, len(oldWelcome))
	n := must(socket.Read(b))
	assert.Equal(t, "wv-shm\x00\x04", string(b[:min(n, prefixSize)]))
	require.NoError(t, socket.Close())
	returnsTo(t, baseline)
	assert.Zero(t, server.Stats().Failures)
}

func TestListenerThatHangsUpHasRefused(t *testing.T) {
	addr, ln := mockListener(t)
	connect := must(provider(t, Driver{}).NewEndpoint()).Connect(addr, cm.Params{})
	require.NoError(t, errors.Join(must(ln.Accept()).Close(), ln.Close()))
	assert.ErrorIs(t, connect.Wait(forever), cm.ErrRefused)
}

func TestCancelGivesUpOnSilentListener(t *testing.T) {
	addr, ln := mockListener(t)
	connect := must(provider(t, Driver{}).NewEndpoint()).Connect(addr, cm.Params{})
	socket := must(ln.Accept())
	defer func() { _ = socket.Close() }()
	connect.Cancel()
	assert.LessOrEqual(t, len(must(io.ReadAll(socket))), helloSize)
}
