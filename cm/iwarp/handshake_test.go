package iwarp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/tests/testnet"
)

func Example() {
	p, err := endpoint.Open(iwarp.Driver{}, endpoint.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	fmt.Println(p.Limits().Network, "carries", p.Limits().ConnectData, "bytes of private data")
	// Output: iwarp carries 508 bytes of private data
}

func TestConformance(t *testing.T) {
	t.Parallel()
	for name, d := range map[string]iwarp.Driver{"default": {}, "revision 1 without CRC": {Revision: 1, NoCRC: true}} {
		t.Run(name, func(t *testing.T) { cmtest.Run(t, cmtest.Config{Driver: d, Host: "127.0.0.1"}) })
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, d := range map[string]iwarp.Driver{
		"Revision is 3":         {Revision: 3},
		"RequestTimeout is -1s": {RequestTimeout: -time.Second},
		"PeerTimeout is 1s":     {PeerTimeout: time.Second},
	} {
		_, err := d.Open(cm.Options{})
		assert.ErrorContains(t, err, want)
	}
}

func TestAddressesAsPeopleTypeThem(t *testing.T) {
	for _, c := range []struct{ listen, dial string }{
		{"localhost:0", "LocalHost"}, {"127.0.0.1:0", ""}, {"127.0.0.1:0", "::ffff:127.0.0.1"}, {"[::1]:0", "::1"},
	} {
		t.Run(c.listen+" from "+c.dial, func(t *testing.T) {
			if ln, err := net.Listen("tcp", c.listen); err != nil {
				t.Skip("this machine has no such address:", err)
			} else {
				ln.Close()
			}
			p := provider(t, iwarp.Driver{})
			l, err := p.Listen(c.listen)
			require.NoError(t, err)
			_, port, _ := net.SplitHostPort(l.Addr().String())
			active, err := p.NewEndpoint()
			require.NoError(t, err)
			connect := active.Connect(net.JoinHostPort(c.dial, port), cm.Params{})
			passive, err := l.GetRequest(testnet.Context(t))
			require.NoError(t, err)
			passive.Accept(cm.Params{})
			require.NoError(t, connect.Wait(testnet.Context(t)))
			assert.Equal(t, active.LocalAddr().String(), passive.RemoteAddr().String())
		})
	}
}

func TestReplyFollowsTheRequest(t *testing.T) {
	enhanced := func(f mpa.Frame) mpa.Frame { f.Revision, f.Enhanced = 2, true; return f }
	for name, c := range map[string]struct{ request, reply mpa.Frame }{
		"revision 1":       {mpa.Frame{Revision: 1}, mpa.Frame{Revision: 1}},
		"plain revision 2": {mpa.Frame{Revision: 2, CRC: true}, mpa.Frame{Revision: 2, CRC: true}},
		"small depths":     {enhanced(mpa.Frame{IRD: 3, ORD: 5}), enhanced(mpa.Frame{IRD: 16, ORD: 3})},
		"large depths":     {enhanced(mpa.Frame{IRD: 100, ORD: 33}), enhanced(mpa.Frame{IRD: 64, ORD: 100})},
		"any depths": {enhanced(mpa.Frame{IRD: mpa.AnyDepth, ORD: mpa.AnyDepth}),
			enhanced(mpa.Frame{IRD: mpa.AnyDepth, ORD: mpa.AnyDepth})},
		"any first message": {enhanced(mpa.Frame{PeerToPeer: true, RTRSend: true, RTRWrite: true, RTRRead: true}),
			enhanced(mpa.Frame{IRD: 16, PeerToPeer: true, RTRWrite: true})},
		"Read first": {enhanced(mpa.Frame{PeerToPeer: true, RTRRead: true}),
			enhanced(mpa.Frame{IRD: 16, PeerToPeer: true, RTRRead: true})},
	} {
		t.Run(name, func(t *testing.T) {
			_, _, reply := accepted(t, listen(t, provider(t, iwarp.Driver{NoCRC: true})), c.request)
			c.reply.Reply = true
			assert.Equal(t, c.reply, reply)
		})
	}
}

func TestPeerToPeerSendIsNotAMessage(t *testing.T) {
	request := usualRequest
	request.PeerToPeer, request.RTRSend = true, true
	ep, client, reply := accepted(t, listen(t, provider(t, iwarp.Driver{})), request)
	require.True(t, reply.RTRSend)
	recv := ep.Recv(make([]byte, 8))
	client.write(append(message(1, ""), message(2, "real")...))
	require.NoError(t, recv.Wait(testnet.Context(t)))
	assert.Equal(t, 4, recv.N())
}

func TestResponderLeavesAGapAfterItsReply(t *testing.T) {
	l := listen(t, provider(t, iwarp.Driver{}))
	before := time.Now()
	ep, client, _ := accepted(t, l, usualRequest)
	ep.Send([]byte("first"))
	_, payload := client.readSegment()
	assert.Equal(t, "first", string(payload))
	assert.GreaterOrEqual(t, time.Since(before), 100*time.Millisecond)
}

func TestInitiatorThatWaitsSendsAnEmptyWrite(t *testing.T) {
	ep, server := connected(t, provider(t, iwarp.Driver{}))
	ep.Recv(nil)
	h, payload := server.readAnySegment()
	assert.Equal(t, ddp.OpWrite, h.Op)
	assert.Empty(t, payload)
}

func TestBadClientsDoNotStallTheListener(t *testing.T) {
	p := provider(t, iwarp.Driver{})
	l := listen(t, p)
	silent, slow := dial(t, l), dial(t, l)
	request := usualRequest.Marshal()
	slow.write(request[:10])
	for _, junk := range []string{"GET / HTTP/1.1\r\n", "MPA ID Req Frame\x00\x09\x00\x00", "MPA ID Req Frame\x00\x01\xff\xff"} {
		client := dial(t, l)
		client.write([]byte(junk))
		assert.Empty(t, client.readToEnd())
	}
	markers := dial(t, l)
	markers.write((&mpa.Frame{Revision: 1, Markers: true}).Marshal())
	assert.True(t, markers.readFrame(true).Rejected)
	testnet.Connect(t, p, l)

	for i := 10; i < len(request); i++ {
		slow.write(request[i : i+1])
	}
	_, err := l.GetRequest(testnet.Context(t))
	require.NoError(t, err)
	require.NoError(t, l.Close())
	assert.Equal(t, cmerr.RefusalData, string(silent.readFrame(true).Data))
	assert.Empty(t, silent.readToEnd())
}

func TestSilentClientIsDropped(t *testing.T) {
	assert.Empty(t, dial(t, listen(t, provider(t, iwarp.Driver{RequestTimeout: time.Millisecond}))).readToEnd())
}

func TestBadServersAreNamed(t *testing.T) {
	for name, c := range map[string]struct {
		answer []byte
		want   error
		text   string
	}{
		"not iWARP":      {[]byte("HTTP/1.1 400\r\n"), cm.ErrProtocol, `it sent "HTTP/1.1 400\r\n"`},
		"half a Reply":   {[]byte("MPA ID Rep"), io.ErrUnexpectedEOF, "within a frame"},
		"markers":        {(&mpa.Frame{Reply: true, Revision: 1, Markers: true}).Marshal(), cm.ErrProtocol, "markers"},
		"too many Reads": {(&mpa.Frame{Reply: true, Revision: 2, Enhanced: true, ORD: 500}).Marshal(), cm.ErrProtocol, "read depth"},
	} {
		t.Run(name, func(t *testing.T) {
			_, connect, next := connecting(t, provider(t, iwarp.Driver{}))
			server := next()
			server.readFrame(false)
			server.write(c.answer)
			_ = server.CloseWrite() // The client may have reset the connection already.
			err := connect.Wait(testnet.Context(t))
			assert.ErrorIs(t, err, c.want)
			assert.ErrorContains(t, err, c.text)
		})
	}
}

func TestSilentServerTimesOutAndIsHungUpOn(t *testing.T) {
	t.Parallel()
	p := (&testnet.Net{Driver: iwarp.Driver{}}).Provider(t, endpoint.Config{ConnectTimeout: 500 * time.Millisecond})
	_, connect, next := connecting(t, p)
	next().readToEnd()
	<-connect.Done()
	assert.ErrorIs(t, connect.Err(), context.DeadlineExceeded)
}

// The application may have seen the first Request, so whatever becomes of the second is no refusal.
func TestFallbackToRevision1(t *testing.T) {
	for name, c := range map[string]struct {
		answer *mpa.Frame
		want   error
	}{
		"accepted":   {&mpa.Frame{Reply: true, Revision: 1}, nil},
		"unanswered": {nil, cmerr.ErrNoAnswer},
		"full":       {&mpa.Frame{Reply: true, Revision: 1, Rejected: true, Data: []byte(cmerr.RefusalData)}, cmerr.ErrNoAnswer},
	} {
		for ending, linger := range map[string]int{"FIN": -1, "reset": 0} {
			t.Run(name+" after a "+ending, func(t *testing.T) {
				_, connect, next := connecting(t, provider(t, iwarp.Driver{}))
				first := next()
				assert.Equal(t, mpa.Frame{Revision: 2, Enhanced: true, CRC: true, IRD: 119, ORD: 113, Data: []byte("hello")}, first.readFrame(false))
				require.NoError(t, errors.Join(first.SetLinger(linger), first.Close()))
				second := next()
				assert.Equal(t, mpa.Frame{Revision: 1, CRC: true, Reserved: 1, Data: []byte("hello")}, second.readFrame(false))
				if c.answer != nil {
					second.write(c.answer.Marshal())
				} else {
					require.NoError(t, errors.Join(second.SetLinger(linger), second.Close()))
				}
				err := connect.Wait(testnet.Context(t))
				assert.ErrorIs(t, err, c.want)
				assert.NotErrorIs(t, err, cm.ErrRefused)
			})
		}
	}
}

func TestDataBehindTheReplyIsKept(t *testing.T) {
	ep, connect, next := connecting(t, provider(t, iwarp.Driver{}))
	server := next()
	server.readFrame(false)
	server.write(append((&mpa.Frame{Reply: true, Revision: 2, Enhanced: true}).Marshal(), message(1, "eager")...))
	require.NoError(t, connect.Wait(testnet.Context(t)))
	buf := make([]byte, 5)
	require.NoError(t, ep.Recv(buf).Wait(testnet.Context(t)))
	assert.Equal(t, "eager", string(buf))
	assert.ErrorIs(t, ep.Read(buf, cm.Remote{Len: 5}).Err(), cm.ErrLimit, "its IRD is 0")
}

func TestPeerToPeerInitiatorThatStaysSilentIsDropped(t *testing.T) {
	t.Parallel()
	request := usualRequest
	request.PeerToPeer, request.RTRWrite = true, true
	ep, client, _ := accepted(t, listen(t, provider(t, iwarp.Driver{RequestTimeout: 2 * time.Second})), request)
	err := ep.Send(nil).Wait(testnet.Context(t))
	assert.ErrorIs(t, err, cm.ErrProtocol)
	assert.ErrorContains(t, err, "no first message")
	assert.Empty(t, client.readToEnd())
}
