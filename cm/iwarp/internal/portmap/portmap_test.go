package portmap

import (
	"context"
	"encoding/hex"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var client, server = netip.MustParseAddrPort("127.0.0.1:4660"), netip.MustParseAddrPort("127.0.0.1:7471")

// mapper takes a free port, which is then the protocol's.
func mapper(t testing.TB) *net.UDPConn {
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(server.Addr(), 0)))
	require.NoError(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	require.NoError(t, socket.SetDeadline(time.Now().Add(time.Minute)))
	Port = socket.LocalAddr().(*net.UDPAddr).AddrPort().Port()
	return socket
}

func read(t *testing.T, socket *net.UDPConn) (message, netip.AddrPort) {
	b := make([]byte, 2*requestSize)
	n, from, err := socket.ReadFromUDPAddrPort(b)
	require.NoError(t, err)
	m, ok := parse(b[:n])
	require.True(t, ok)
	return m, from
}

// shorten changes a timeout until the test ends.
func shorten(t *testing.T, timeout *time.Duration) {
	usual := *timeout
	t.Cleanup(func() { *timeout = usual })
	*timeout = 10 * time.Millisecond
}

func TestLayout(t *testing.T) {
	address := "7f000001" + strings.Repeat("00", 12)
	got := message{request, 0x0102030405060708, client, server}.marshal()
	assert.Equal(t, "0400"+"1234"+"1d2f"+"1234"+"0102030405060708"+address+address+address, hex.EncodeToString(got))
}

func TestQuery(t *testing.T) {
	mapped := netip.MustParseAddrPort("127.0.0.1:40000")
	for k, want := range map[kind]uint16{accept: mapped.Port(), reject: server.Port()} {
		socket := mapper(t)
		var wg sync.WaitGroup
		wg.Go(func() {
			port, err := Query(t.Context(), client, server)
			assert.NoError(t, err)
			assert.Equal(t, want, port)
		})
		read(t, socket) // It is lost.
		question, from := read(t, socket)
		assert.Equal(t, message{request, question.handle, client, server}, question)
		stray := netip.MustParseAddrPort("127.0.0.1:1")
		for _, m := range []message{{accept, question.handle + 1, client, stray}, {ack, question.handle, client, stray}, {k, question.handle, client, mapped}} {
			_, err := socket.WriteToUDPAddrPort(m.marshal(), from)
			require.NoError(t, err)
		}
		wg.Wait()
		for last := question; k == accept && last.kind != ack; {
			last, _ = read(t, socket)
			assert.Equal(t, question.handle, last.handle)
		}
	}
}

func TestQueryOfASilentHost(t *testing.T) {
	shorten(t, &tryTime)
	mapper(t)
	port, err := Query(t.Context(), client, server)
	require.NoError(t, err)
	assert.Equal(t, server.Port(), port)
}

func TestCancelledQuery(t *testing.T) {
	socket := mapper(t)
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		_, err := Query(ctx, client, server)
		assert.Error(t, err)
	})
	read(t, socket)
	cancel()
	wg.Wait()
}

func TestAnswersOnlyForWhatIsPublished(t *testing.T) {
	mapper(t)
	answered := func(addr string) bool {
		server := netip.MustParseAddrPort(addr)
		return answer(message{request, 1, server, server}.marshal()) != nil
	}
	defer Publish(netip.MustParseAddrPort("[::]:1"))()
	first, second := Publish(server), Publish(netip.MustParseAddrPort("[::ffff:127.0.0.1]:7471"))
	for addr, want := range map[string]bool{"127.0.0.1:7471": true, "127.0.0.2:7471": false, "127.0.0.1:2": false, "127.0.0.2:1": true, "[::1]:1": true} {
		assert.Equal(t, want, answered(addr), addr)
	}
	first()
	assert.True(t, answered(server.String()))
	second()
	assert.False(t, answered(server.String()))
}

func TestResponderTakesThePortWhenItIsFree(t *testing.T) {
	shorten(t, &retryTime)
	other := mapper(t)
	defer Publish(server)()
	require.NoError(t, other.Close())
	socket, err := net.DialUDP("udp", nil, other.LocalAddr().(*net.UDPAddr))
	require.NoError(t, err)
	defer socket.Close()
	require.Eventually(t, func() bool {
		_, _ = socket.Write(message{request, 7, client, server}.marshal())
		got, _ := awaitAnswer(socket, 7)
		return got == message{accept, 7, client, server}
	}, time.Minute, 20*time.Millisecond)
}

func FuzzAnswer(f *testing.F) {
	mapper(f)
	f.Cleanup(Publish(server))
	for k := range reject + 1 {
		f.Add(message{k, 1, client, server}.marshal())
	}
	f.Add(message{request, 1, client, server}.marshal()[:messageSize-1])
	f.Add(message{request, 1, netip.MustParseAddrPort("[::1]:1"), netip.MustParseAddrPort("[::ffff:127.0.0.1]:7471")}.marshal())
	f.Fuzz(func(t *testing.T, datagram []byte) {
		reply := answer(datagram)
		require.LessOrEqual(t, len(reply), len(datagram))
		if reply != nil {
			question, _ := parse(datagram)
			got, _ := parse(reply)
			require.Equal(t, message{accept, question.handle, question.client, server}, got)
			require.Nil(t, answer(reply), "two responders would answer each other for ever")
		}
	})
}
