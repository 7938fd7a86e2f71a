package iwarp_test

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m) }

func provider(t *testing.T, d cm.Driver) *endpoint.Provider {
	return (&testnet.Net{Driver: d}).Provider(t, endpoint.Config{})
}

func listen(t *testing.T, p *endpoint.Provider) *endpoint.Listener {
	l, err := p.Listen("127.0.0.1:0")
	require.NoError(t, err)
	return l
}

// peer is the other end as a bare socket, so that a test decides every byte.
type peer struct {
	*net.TCPConn
	t *testing.T
}

func newPeer(t *testing.T, c net.Conn, err error) *peer {
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(testnet.Patience)))
	return &peer{c.(*net.TCPConn), t}
}

func dial(t *testing.T, l *endpoint.Listener) *peer {
	c, err := net.Dial("tcp", l.Addr().String())
	return newPeer(t, c, err)
}

func (p *peer) write(b []byte) {
	_, err := p.Write(b)
	require.NoError(p.t, err)
}

// readUntil reads one byte at a time, so that it never takes any of the next frame.
func (p *peer) readUntil(whole func(b []byte) bool) {
	for b := make([]byte, 1); ; b = append(b, 0) {
		_, err := io.ReadFull(p, b[len(b)-1:])
		require.NoError(p.t, err)
		if whole(b) {
			return
		}
	}
}

func (p *peer) readFrame(reply bool) (frame mpa.Frame) {
	p.readUntil(func(b []byte) bool {
		f, n, err := mpa.ParseFrame(b, reply)
		require.NoError(p.t, err)
		frame = f
		return n > 0
	})
	return frame
}

// readSegment skips empty Writes, as a stock peer does.
func (p *peer) readSegment() (ddp.Header, []byte) {
	for {
		if h, payload := p.readAnySegment(); h.Op != ddp.OpWrite || len(payload) > 0 {
			return h, payload
		}
	}
}

func (p *peer) readAnySegment() (h ddp.Header, payload []byte) {
	p.readUntil(func(b []byte) bool {
		segment, n, intact := mpa.ParseFPDU(b, true)
		require.True(p.t, intact)
		h, payload, _ = ddp.Parse(segment)
		return n > 0
	})
	return h, payload
}

// readToEnd returns the rest of the stream, which may end with a reset.
func (p *peer) readToEnd() []byte {
	b, err := io.ReadAll(p)
	timeout, _ := err.(net.Error) //nolint:errorlint // Read returns it bare
	require.False(p.t, timeout != nil && timeout.Timeout(), "the connection was left open")
	return b
}

func segment(h ddp.Header, payload []byte) []byte {
	b := make([]byte, ddp.UntaggedSize)
	return append(b[:h.Put(b)], payload...)
}

func fpdu(h ddp.Header, payload []byte) []byte { return mpa.FPDU(segment(h, payload), true) }

func message(msn uint32, text string) []byte {
	return fpdu(ddp.Header{Op: ddp.OpSend, Last: true, MSN: msn}, []byte(text))
}

func readRequest(msn uint32, r ddp.ReadRequest) []byte {
	b := make([]byte, ddp.ReadRequestSize)
	r.Put(b)
	return fpdu(ddp.Header{Op: ddp.OpReadRequest, Last: true, MSN: msn}, b)
}

var usualRequest = mpa.Frame{Revision: 2, Enhanced: true, CRC: true, IRD: 4, ORD: 4}

// accepted connects a bare client to l.
func accepted(t *testing.T, l *endpoint.Listener, request mpa.Frame) (*endpoint.Endpoint, *peer, mpa.Frame) {
	ctx, client := testnet.Context(t), dial(t, l)
	client.write(request.Marshal())
	ep, err := l.GetRequest(ctx)
	require.NoError(t, err)
	require.NoError(t, ep.Accept(cm.Params{}).Wait(ctx))
	return ep, client, client.readFrame(true)
}

// connecting starts a Connect to a bare server. next accepts its next TCP connection.
func connecting(t *testing.T, p *endpoint.Provider) (ep *endpoint.Endpoint, connect *irp.Request, next func() *peer) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { ln.Close() })
	ep, err = p.NewEndpoint()
	require.NoError(t, err)
	return ep, ep.Connect(ln.Addr().String(), cm.Params{PrivateData: []byte("hello")}), func() *peer {
		c, err := ln.Accept()
		return newPeer(t, c, err)
	}
}

// connected connects p to a bare server.
func connected(t *testing.T, p *endpoint.Provider) (*endpoint.Endpoint, *peer) {
	ep, connect, next := connecting(t, p)
	server := next()
	server.readFrame(false)
	reply := usualRequest
	reply.Reply = true
	server.write(reply.Marshal())
	require.NoError(t, connect.Wait(testnet.Context(t)))
	return ep, server
}
