package auto

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/internal/sock"
)

// carrier sets up wires on TCP.
type carrier struct {
	peerTimeout time.Duration
	newSocket   func(*net.TCPConn) socket
}

func (*carrier) Close() error { return nil }

func (*carrier) Bind(addr string) (net.Addr, func(), error) {
	local, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, nil, err
	}
	r, err := sock.Reserve(local)
	if err != nil {
		return nil, nil, sock.Explain(err)
	}
	return r.Addr, r.Release, nil
}

func (c *carrier) Dial(ctx context.Context, from, to string) (link.Wire, error) {
	dialer := net.Dialer{KeepAliveConfig: sock.KeepAlive(c.peerTimeout)}
	if ip, err := netip.ParseAddr(from); err == nil {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, 0))
	}
	tcp, err := dialer.DialContext(ctx, "tcp", to)
	if err != nil {
		return nil, explain(err)
	}
	return link.Greet(ctx, tcp, func() (link.Wire, error) {
		if err := sendHello(tcp, roleRequest, ""); err != nil {
			return nil, err
		}
		h, rest, err := receiveHello(tcp)
		switch {
		case errors.Is(err, link.ErrPeerGone):
			return nil, errNoAnswer
		case errors.Is(err, errNoHello) || err == nil && h.role == roleRequest:
			return nil, errPlainServer
		case err != nil:
			return nil, err
		case h.version != version:
			return nil, fmt.Errorf("%w: the listener has version %d of auto's protocol, and this side has version %d", cm.ErrProtocol, h.version, version)
		case h.role == roleRefusal:
			return nil, link.Declined(h.reason)
		}
		return c.newWire(tcp.(*net.TCPConn), rest), nil
	})
}

var (
	errNoAnswer    = fmt.Errorf("%w: the server closed without an answer: it is stopping, or does not use auto.Driver", cm.ErrRefused)
	errPlainServer = fmt.Errorf("%w: the server does not use auto.Driver: use it on both sides, or on neither", cm.ErrProtocol)
	errPlainClient = fmt.Errorf("%w: the client does not use auto.Driver, or has another version of it", cm.ErrProtocol)
)

func (c *carrier) Listen(addr string, door link.Door) (cm.Listener, error) {
	config := net.ListenConfig{KeepAliveConfig: sock.KeepAlive(c.peerTimeout)}
	config.SetMultipathTCP(false) // which lacks socket options that a wire uses
	socket, err := config.Listen(context.Background(), "tcp", addr)
	if err != nil {
		return nil, sock.Explain(err)
	}
	return link.Accept(socket.Addr(), []net.Listener{socket}, func(client net.Conn) {
		door.Take(client.RemoteAddr(), func(ctx context.Context, admit func() error) (link.Wire, error) {
			return link.Greet(ctx, client, func() (link.Wire, error) { return c.answer(client.(*net.TCPConn), admit) })
		})
	}), nil
}

// answer sets up an incoming link, or tells the client why not. One that leaves without a word is a health check.
func (c *carrier) answer(tcp *net.TCPConn, admit func() error) (link.Wire, error) {
	h, rest, err := receiveHello(tcp)
	switch {
	case errors.Is(err, errNoHello) || err == nil && (h.role != roleRequest || h.version != version):
		err = errPlainClient
	case err != nil:
		return nil, err
	default:
		err = admit()
	}
	if err != nil {
		_ = sendHello(tcp, roleRefusal, link.Reason(err)) // the client may have gone
		return nil, err
	}
	if err := sendHello(tcp, roleAccept, ""); err != nil {
		return nil, err
	}
	return c.newWire(tcp, rest), nil
}

// explain is [sock.Explain], and takes the end of a socket for the peer's.
func explain(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, sock.ErrReset) || errors.Is(err, sock.ErrBrokenPipe) {
		return link.ErrPeerGone
	}
	return sock.Explain(err)
}
