package iwarp_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func lossyProvider(t *testing.T, config endpoint.Config) *endpoint.Provider {
	return (&testnet.Net{Driver: iwarp.Driver{}, MayLose: true}).Provider(t, config)
}

// strand frees a connection from overfill.
func strand(t *testing.T, l *endpoint.Listener) *peer {
	ep, client := overfill(t, l)
	ep.Free()
	return client
}

// overfill returns a connection that has sent more than its stock client's socket holds.
func overfill(t *testing.T, l *endpoint.Listener) (*endpoint.Endpoint, *peer) {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 2048) })
	}}
	c, err := dialer.Dial("tcp", l.Addr().String())
	client, ctx := newPeer(t, c, err), testnet.Context(t)
	client.write(usualRequest.Marshal())
	ep, err := l.GetRequest(ctx)
	require.NoError(t, err)
	require.NoError(t, ep.Accept(cm.Params{}).Wait(ctx))
	client.readFrame(true)
	client.write(fpdu(ddp.Header{Op: ddp.OpWrite, Last: true}, nil))
	require.NoError(t, ep.Send(make([]byte, stranded)).Wait(ctx))
	return ep, client
}

const stranded = 16 << 10

func descriptors(t *testing.T) int {
	open, err := os.ReadDir("/proc/self/fd")
	assert.NoError(t, err)
	return len(open)
}

func TestFreedConnectionsAreBounded(t *testing.T) {
	const kept, evicted = 1024, 76
	p := lossyProvider(t, endpoint.Config{MaxEndpoints: 8})
	l := listen(t, p)
	before := descriptors(t)
	var clients []*peer
	for range kept + evicted {
		clients = append(clients, strand(t, l))
	}
	require.Eventually(t, func() bool { return descriptors(t)-before <= len(clients)+kept }, testnet.Patience, 10*time.Millisecond)
	assert.EqualValues(t, evicted, p.Stats().Undelivered)
	assert.Less(t, len(clients[0].readToEnd()), stranded, "the oldest has made way")
	assert.Greater(t, len(clients[len(clients)-1].readToEnd()), stranded)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	err := p.Shutdown(ended)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, cm.ErrUndelivered)
	assert.EqualValues(t, len(clients)-1, p.Stats().Undelivered)
}

func TestCloseGivesUpOnAStalledPeerAndSaysSo(t *testing.T) {
	t.Parallel()
	p := (&testnet.Net{Driver: iwarp.Hasty{}, MayLose: true}).Provider(t, endpoint.Config{})
	strand(t, listen(t, p))
	assert.ErrorIs(t, p.Close(), cm.ErrUndelivered)
}

func TestStockPeerThatResetsHasLostItsData(t *testing.T) {
	p := lossyProvider(t, endpoint.Config{})
	require.NoError(t, strand(t, listen(t, p)).Close())
	assert.ErrorIs(t, p.Shutdown(testnet.Context(t)), cm.ErrUndelivered)
}

// It takes longer than Close waits without progress, floods meanwhile, and never closes.
func TestStockPeerShowsProgressThroughTCP(t *testing.T) {
	t.Parallel()
	p := provider(t, iwarp.Hasty{})
	client := strand(t, listen(t, p))
	closed := make(chan error)
	go func() { closed <- p.Close() }()
	for range 7 {
		client.write(message(1, string(make([]byte, 60000))))
		time.Sleep(iwarp.HastyPatience / 5)
		_, err := io.ReadFull(client, make([]byte, 2000))
		require.NoError(t, err)
	}
	assert.Greater(t, len(client.readToEnd()), stranded-7*2000)
	assert.NoError(t, <-closed)
}

func TestKnownStockPeerGetsNoMarks(t *testing.T) {
	ep, client, _ := accepted(t, listen(t, provider(t, iwarp.Driver{})), usualRequest)
	client.write(message(1, "ping"))
	require.NoError(t, ep.Recv(make([]byte, 4)).Wait(testnet.Context(t)))
	require.NoError(t, ep.Send([]byte("pong")).Wait(testnet.Context(t)))
	ep.Free()
	got, err := io.ReadAll(client)
	require.NoError(t, err, "a FIN")
	assert.Equal(t, message(1, "pong"), got)
}

func TestCutStreamEndsWithWholeFPDUs(t *testing.T) {
	ep, server := connected(t, provider(t, iwarp.Driver{}))
	send := ep.Send(make([]byte, 64<<20))
	assert.Never(t, func() bool { return send.N() > 0 }, 50*time.Millisecond, 10*time.Millisecond)
	ep.Free()
	for wire := server.readToEnd(); len(wire) > 0; {
		_, n, intact := mpa.ParseFPDU(wire, true)
		require.True(t, intact && n > 0)
		wire = wire[n:]
	}
}

func TestBoundPortIsHeldUntilFree(t *testing.T) {
	p := provider(t, iwarp.Driver{})
	l, ctx := listen(t, provider(t, iwarp.Driver{})), testnet.Context(t)
	bind := func(addr string) (*endpoint.Endpoint, error) {
		ep, err := p.NewEndpoint()
		require.NoError(t, err)
		return ep, ep.Bind(addr)
	}
	held := func(round int, addr string) {
		if round == 0 { // later, the kernel may take the port for one that all its users share
			_, err := bind(addr)
			require.ErrorIs(t, err, syscall.EADDRINUSE)
		}
	}
	addr := "127.0.0.1:0"
	for round := range 30 {
		ep, err := bind(addr)
		require.NoError(t, err, "round %d", round)
		addr = ep.LocalAddr().String()
		_, err = p.Dial(ctx, addr, cm.Params{})
		require.ErrorIs(t, err, cm.ErrRefused, "Bind does not listen")
		held(round, addr)

		connect := ep.Connect(l.Addr().String(), cm.Params{})
		passive, err := l.GetRequest(ctx)
		require.NoError(t, err)
		in := passive.Recv(nil)
		passive.Accept(cm.Params{})
		require.NoError(t, connect.Wait(ctx))
		require.NoError(t, ep.Send(nil).Wait(ctx))
		require.NoError(t, in.Wait(ctx))
		held(round, addr)
		ep.Free()
	}
}

// Without CRCs, it is the kernel that meets the fault.
func TestFaultInsideAWriteToTheSocket(t *testing.T) {
	bad := testnet.Truncated(t, 100_000)
	c, ctx := (&testnet.Net{Driver: iwarp.Driver{NoCRC: true}, Host: "127.0.0.1"}).Pair(t), testnet.Context(t)
	in := c.Passive.Recv(make([]byte, len(bad)))
	require.ErrorIs(t, c.Active.Send(bad).Wait(ctx), cm.ErrBadMemory)
	require.Error(t, in.Wait(ctx))
	require.ErrorIs(t, c.Passive.NotifyDisconnect().Wait(ctx), cm.ErrBadMemory)
}

// introduction is the first FPDU of a wv peer that has received nothing.
var introduction = fpdu(ddp.Header{Op: ddp.OpWrite, Last: true, Key: 0x77767300}, nil)

// A wv peer that has ended reads and discards, so its TCP's acknowledgements prove nothing.
func TestOnlyMarksConfirmForAWvPeer(t *testing.T) {
	ctx := testnet.Context(t)
	ep, client, _ := accepted(t, listen(t, provider(t, iwarp.Driver{})), usualRequest)
	client.write(introduction)
	require.NoError(t, ep.Send([]byte("discarded")).Wait(ctx))
	client.readSegment()
	require.NoError(t, client.CloseWrite())
	assert.ErrorIs(t, ep.NotifyDisconnect().Wait(ctx), cm.ErrUndelivered)
}

func TestSilentPeerConfirmsOnlyByItsFIN(t *testing.T) {
	ctx := testnet.Context(t)
	for _, answers := range []bool{true, false} {
		p := lossyProvider(t, endpoint.Config{})
		ep, server := connected(t, p)
		require.NoError(t, ep.Send([]byte("acknowledged")).Wait(ctx))
		ep.Free()
		server.readToEnd()
		if answers {
			require.NoError(t, server.Close())
			assert.NoError(t, p.Shutdown(ctx))
			continue
		}
		ended, cancel := context.WithCancel(ctx)
		cancel()
		assert.ErrorIs(t, p.Shutdown(ended), cm.ErrUndelivered)
	}
}

func TestAllowDiscardExcusesNoCrash(t *testing.T) {
	ctx, p := testnet.Context(t), lossyProvider(t, endpoint.Config{})
	l := listen(t, p)
	client := dial(t, l)
	client.write(usualRequest.Marshal())
	ep, err := l.GetRequest(ctx)
	require.NoError(t, err)
	require.NoError(t, ep.Accept(cm.Params{AllowDiscard: true}).Wait(ctx))
	client.readFrame(true)
	client.write(introduction)
	client.readAnySegment()
	for msn := range uint32(1030) { // which hides the FIN behind a reader that pushes back
		client.write(message(msn+1, "x"))
	}
	require.NoError(t, client.Close())
	if err := ep.Send([]byte("lost")).Wait(ctx); err != nil {
		t.Skip("the crash was noticed first")
	}
	ep.Free()
	assert.ErrorIs(t, p.Shutdown(ctx), cm.ErrUndelivered)
}

func TestStockPeersFINIsNoOrderlyEndUntilItHasEverything(t *testing.T) {
	ctx := testnet.Context(t)
	ep, client := overfill(t, listen(t, provider(t, iwarp.Driver{})))
	require.NoError(t, client.CloseWrite())
	require.Eventually(t, func() bool { return ep.State() == endpoint.Disconnected }, testnet.Patience, time.Millisecond)
	end := ep.NotifyDisconnect()
	require.NoError(t, client.Close())
	assert.ErrorIs(t, end.Wait(ctx), cm.ErrUndelivered)
}

func TestFlushThatAPeerCannotServeLeavesTheConnection(t *testing.T) {
	ctx, request := testnet.Context(t), usualRequest
	request.IRD = 0
	ep, client, _ := accepted(t, listen(t, lossyProvider(t, endpoint.Config{})), request)
	send, flush := ep.Send([]byte("held for the first FPDU")), ep.Flush()
	client.write(message(1, "first"))
	require.NoError(t, send.Wait(ctx))
	require.ErrorIs(t, flush.Wait(ctx), cm.ErrLimit)
	assert.Equal(t, endpoint.Connected, ep.State())
}

// Had the end mark been lost, a reset in answer to the client's first mark would overtake it.
func TestServerThatFreesAtOnceWaitsForTheFirstMark(t *testing.T) {
	ep, client, _ := accepted(t, listen(t, provider(t, iwarp.Driver{})), usualRequest)
	ep.Free()
	client.readToEnd()
	for range 20 {
		client.write(introduction)
		time.Sleep(time.Millisecond)
	}
}

func TestBatchWithAReadThatAPeerCannotServeChangesNothing(t *testing.T) {
	ctx, request := testnet.Context(t), usualRequest
	request.IRD = 0
	ep, client, _ := accepted(t, listen(t, provider(t, iwarp.Driver{})), request)
	client.write(message(1, "first"))
	b := ep.NewBatch()
	b.Send([]byte("never"))
	b.Read(make([]byte, 1), cm.Remote{Len: 1})
	require.ErrorIs(t, b.Post().Wait(ctx), errors.ErrUnsupported)
	assert.Equal(t, endpoint.Connected, ep.State())
}
