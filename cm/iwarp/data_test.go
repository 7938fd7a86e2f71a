package iwarp_test

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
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

// The codes are written out as the RFCs give them: layer, type, and two digits of code.
func TestBadSegmentsGetTheirTerminate(t *testing.T) {
	p := provider(t, iwarp.Driver{})
	l := listen(t, p)
	bystander, bystanderPeer := testnet.Connect(t, p, l)
	region := func(access cm.Access) (uint32, []byte) {
		r, err := p.Alloc(64, access)
		require.NoError(t, err)
		return r.Remote().Key, r.Bytes()
	}
	writable, writableBytes := region(cm.RemoteWrite)
	readable, readableBytes := region(cm.RemoteRead)

	write := func(key uint32, addr uint64) []byte {
		return fpdu(ddp.Header{Op: ddp.OpWrite, Last: true, Key: key, Offset: addr}, []byte("12345678"))
	}
	read := func(key uint32, addr uint64, size uint32) []byte {
		return readRequest(1, ddp.ReadRequest{SourceKey: key, SourceAddr: addr, Size: size})
	}
	altered := func(at int, to byte) []byte {
		b := segment(ddp.Header{Op: ddp.OpSend, Last: true, MSN: 1}, nil)
		b[at] = to
		return mpa.FPDU(b, true)
	}
	corrupt := write(writable, 0)
	corrupt[20]++

	for name, c := range map[string]struct {
		wire []byte
		code uint16
		want error
	}{
		"bad CRC":             {corrupt, 0x2002, cm.ErrProtocol},
		"DDP version":         {altered(0, 0x42), 0x1206, cm.ErrProtocol},
		"RDMAP version":       {altered(1, 0x83), 0x0205, cm.ErrProtocol},
		"opcode":              {altered(1, 0x4c), 0x0206, cm.ErrProtocol},
		"tagged Send":         {altered(0, 0xc1), 0x0206, cm.ErrProtocol},
		"invalidate":          {altered(1, 0x44), 0x0109, cm.ErrAccess},
		"queue":               {altered(9, 3), 0x1201, cm.ErrProtocol},
		"sequence number":     {message(2, ""), 0x1203, cm.ErrProtocol},
		"message offset":      {altered(17, 1), 0x1204, cm.ErrProtocol},
		"short segment":       {mpa.FPDU([]byte{0x41, 0x43}, true), 0x02ff, cm.ErrProtocol},
		"message too long":    {message(1, "123456789"), 0x1205, cm.ErrTooLong},
		"unasked response":    {fpdu(ddp.Header{Op: ddp.OpReadResponse, Last: true}, nil), 0x0206, cm.ErrProtocol},
		"Write, wrong key":    {write(0, 0), 0x1100, cm.ErrAccess},
		"Write, no right":     {write(readable, 0), 0x0102, cm.ErrAccess},
		"Write, past the end": {write(writable, 57), 0x1101, cm.ErrAccess},
		"Write, wraps":        {write(writable, math.MaxUint64-3), 0x1103, cm.ErrAccess},
		"Read, wrong key":     {read(0, 0, 8), 0x0100, cm.ErrAccess},
		"Read, no right":      {read(writable, 0, 8), 0x0102, cm.ErrAccess},
		"Read, 4 GiB":         {read(readable, 0, math.MaxUint32), 0x0101, cm.ErrAccess},
		"Read, wraps":         {read(readable, math.MaxUint64-3, 8), 0x0104, cm.ErrAccess},
	} {
		t.Run(name, func(t *testing.T) {
			ep, client, _ := accepted(t, l, usualRequest)
			defer ep.Free()
			recv, ended := ep.Recv(make([]byte, 8)), ep.NotifyDisconnect()
			client.write(append(c.wire, message(1, "after")...))

			h, payload := client.readSegment()
			require.Equal(t, ddp.OpTerminate, h.Op)
			assert.Equal(t, c.code, binary.BigEndian.Uint16(payload))
			assert.Empty(t, client.readToEnd())
			assert.ErrorIs(t, recv.Wait(testnet.Context(t)), c.want)
			assert.ErrorIs(t, ended.Wait(testnet.Context(t)), c.want)
		})
	}
	assert.Equal(t, make([]byte, 128), append(writableBytes, readableBytes...))
	bystander.Send(nil)
	assert.NoError(t, bystanderPeer.Recv(nil).Wait(testnet.Context(t)))
}

func TestStreamEndsAreNamed(t *testing.T) {
	terminate := func(payload ...byte) []byte {
		return fpdu(ddp.Header{Op: ddp.OpTerminate, Last: true, MSN: 1}, payload)
	}
	for name, c := range map[string]struct {
		wire []byte
		want error
	}{
		"within an FPDU":   {message(1, "text")[:21], io.ErrUnexpectedEOF},
		"within a message": {fpdu(ddp.Header{Op: ddp.OpSend, MSN: 1}, []byte("te")), io.ErrUnexpectedEOF},
		"Terminate":        {terminate(0x12, 0x02, 0xc0, 0), cm.ErrNoReceive},
		"siw's Terminate":  {terminate(0x21, 0x02, 0x03, 0), cm.ErrNoReceive},
		"empty Terminate":  {terminate(), cm.ErrProtocol},
	} {
		t.Run(name, func(t *testing.T) {
			ep, client, _ := accepted(t, listen(t, provider(t, iwarp.Driver{})), usualRequest)
			recv := ep.Recv(make([]byte, 8))
			client.write(c.wire)
			client.Close()
			assert.ErrorIs(t, recv.Wait(testnet.Context(t)), c.want)
		})
	}
}

func TestBadReadResponsesFailTheRead(t *testing.T) {
	for name, c := range map[string]struct {
		key    uint32
		offset uint64
		data   string
	}{"short": {0, 0, "123"}, "long": {0, 0, "12345"}, "other key": {1, 0, "1234"}, "other offset": {0, 1, "1234"}} {
		t.Run(name, func(t *testing.T) {
			ep, server := connected(t, provider(t, iwarp.Driver{}))
			buf := make([]byte, 8)
			read := ep.Read(buf[:4], cm.Remote{Len: 4, Key: 9})
			_, payload := server.readSegment()
			r := ddp.ParseReadRequest(payload)
			h := ddp.Header{Op: ddp.OpReadResponse, Last: true, Key: r.SinkKey + c.key, Offset: r.SinkAddr + c.offset}
			server.write(fpdu(h, []byte(c.data)))
			assert.ErrorIs(t, read.Wait(testnet.Context(t)), cm.ErrDisconnected)
			assert.Equal(t, make([]byte, 8), buf)
		})
	}
}

func TestPeerThatNeverTakesResponsesHoldsNothing(t *testing.T) {
	p := provider(t, iwarp.Driver{})
	region, err := p.Alloc(64<<20, cm.RemoteRead)
	require.NoError(t, err)
	request := ddp.ReadRequest{SourceKey: region.Remote().Key, Size: 64 << 20}
	l := listen(t, p)

	ep, client, reply := accepted(t, l, usualRequest)
	for msn := range uint32(reply.IRD) + 1 {
		client.write(readRequest(msn+1, request))
	}
	assert.ErrorContains(t, ep.NotifyDisconnect().Wait(testnet.Context(t)), "too many reads")

	ep, client, _ = accepted(t, l, usualRequest)
	client.write(readRequest(1, request))
	_, err = client.Read(make([]byte, 1))
	require.NoError(t, err)
	require.NoError(t, region.Close(), "waits for no peer")
	assert.Less(t, len(client.readToEnd()), 64<<20)
	assert.ErrorIs(t, ep.NotifyDisconnect().Wait(testnet.Context(t)), cm.ErrAccess)
}

// flood writes messages until TCP pushes back, and returns how many went whole.
func flood(t *testing.T, client *peer) (whole uint32) {
	text := string(make([]byte, 60000))
	for ; whole < 2000; whole++ {
		require.NoError(t, client.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
		if _, err := client.Write(message(whole+1, text)); err != nil {
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			return whole
		}
	}
	t.Fatal("120 MB of early messages were taken")
	return 0
}

func TestEarlyMessagesPushBackAndAreKept(t *testing.T) {
	ep, client, _ := accepted(t, listen(t, provider(t, iwarp.Driver{})), usualRequest)
	for range flood(t, client) {
		recv := ep.Recv(make([]byte, 60000))
		require.NoError(t, recv.Wait(testnet.Context(t)))
		require.Equal(t, 60000, recv.N())
	}
}

func TestEndIsNoticedWhilePushingBack(t *testing.T) {
	t.Parallel()
	ep, client, _ := accepted(t, listen(t, provider(t, iwarp.Driver{})), usualRequest)
	flood(t, client)
	require.NoError(t, client.SetLinger(0))
	client.Close()
	assert.ErrorIs(t, ep.NotifyDisconnect().Wait(testnet.Context(t)), cm.ErrDisconnected)
}

func TestCompletedSendReachesAPeerThatHalfCloses(t *testing.T) {
	p := provider(t, iwarp.Driver{})
	ep, server := connected(t, p)
	require.NoError(t, ep.Send(make([]byte, 100_000)).Wait(testnet.Context(t)))
	require.NoError(t, server.CloseWrite())
	require.NoError(t, ep.NotifyDisconnect().Wait(testnet.Context(t)))
	require.NoError(t, p.Close())
	assert.Greater(t, len(server.readToEnd()), 100_000)
}

func TestShutdownWaitsForHeldMessages(t *testing.T) {
	t.Parallel()
	p, ctx := provider(t, iwarp.Driver{}), testnet.Context(t)
	ep, client, _ := accepted(t, listen(t, p), usualRequest)
	client.write(append(message(1, "one"), message(2, "two")...))
	client.Close()
	shutdown := make(chan error)
	go func() { shutdown <- p.Shutdown(ctx) }()

	require.ErrorIs(t, ep.NotifyDisconnect().Wait(ctx), cm.ErrUnreceived, "comes by itself if nobody receives")
	assert.Never(t, func() bool { return ep.State() == endpoint.Freed }, 100*time.Millisecond, 10*time.Millisecond)
	for range 2 {
		assert.NoError(t, ep.Recv(make([]byte, 3)).Wait(ctx))
	}
	assert.NoError(t, <-shutdown)
}

func TestRejectedClientThatStaysIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	l := listen(t, provider(t, iwarp.Driver{}))
	client := dial(t, l)
	client.write(usualRequest.Marshal())
	ep, err := l.GetRequest(testnet.Context(t))
	require.NoError(t, err)
	ep.Free()
	require.True(t, client.readFrame(true).Rejected)
	assert.Eventually(t, func() bool {
		_, err := client.Write([]byte{0})
		return err != nil
	}, 4*time.Second, 10*time.Millisecond, "a drain that ran to its end would take 5 s")
}

// The receiver takes so little that TCP shows the sender no progress for longer than Close waits.
func TestCloseWaitsForASlowButSteadyReceiver(t *testing.T) {
	t.Parallel()
	c, ctx := (&testnet.Net{Driver: iwarp.Hasty{}, Host: "127.0.0.1"}).Pair(t), testnet.Context(t)
	buf, sent := make([]byte, 1024), 0
	for blocked := false; !blocked; {
		select {
		case <-c.Active.Send(buf).Done():
			sent++
		case <-time.After(200 * time.Millisecond):
			blocked = true
		}
	}
	closed := make(chan error)
	go func() { closed <- c.Client.Close() }()
	const slowReceives = 25
	pace, buf := time.Tick(iwarp.HastyPatience/20), make([]byte, 1024)
	for i := range sent {
		require.NoError(t, c.Passive.Recv(buf).Wait(ctx), "message %d of %d", i, sent)
		if i < slowReceives {
			<-pace
		}
	}
	assert.NoError(t, <-closed)
}

func TestLongBatchThatThePeerCannotServeStartsNothing(t *testing.T) {
	ctx, n := testnet.Context(t), testnet.Net{Driver: iwarp.Driver{}, MayLose: true}
	p, servesNoReads := n.Provider(t, endpoint.Config{}), usualRequest
	servesNoReads.IRD = 0
	ep, client, _ := accepted(t, listen(t, p), servesNoReads)
	client.write(fpdu(ddp.Header{Op: ddp.OpWrite, Last: true}, nil))
	b, piece := ep.NewBatch(), make([]byte, 64<<10)
	for range p.Limits().MaxChain {
		b.Write(piece, cm.Remote{Len: 1 << 20})
	}
	b.Read(piece, cm.Remote{Len: 1 << 20})
	require.ErrorIs(t, b.Post().Wait(ctx), errors.ErrUnsupported)
	b.Write(piece, cm.Remote{Len: 1 << 20}) // The race detector sees it if the transport has the old ones.
	require.NoError(t, b.Post().Wait(ctx))
	assert.EqualValues(t, 1, ep.Stats().Done.Writes.Transfers)
}
