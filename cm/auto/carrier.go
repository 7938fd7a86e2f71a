package auto

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/internal/sock"
)

// carrier sets up links on TCP. client.go and server.go have what then becomes of them.
type carrier struct {
	Driver
	system
	options cm.Options
	open    openDevices
	turns   turns
}

func (c *carrier) Close() error { return c.open.close() }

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

// dialTCP takes the zero value for a source that the system is to pick.
func (c *carrier) dialTCP(ctx context.Context, from netip.Addr, to string) (*net.TCPConn, error) {
	dialer := net.Dialer{KeepAliveConfig: sock.KeepAlive(c.PeerTimeout)}
	if from.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 0))
	}
	tcp, err := dialer.DialContext(ctx, "tcp", to)
	if err != nil {
		return nil, explain(err)
	}
	return tcp.(*net.TCPConn), nil
}

// movedOn is what a client says on the first TCP connection when it has got another path in place of it.
const movedOn = 1

func (c *carrier) Dial(ctx context.Context, to link.Target) (link.Wire, error) {
	from, _ := netip.ParseAddr(to.From)
	tcp, err := c.dialTCP(ctx, from, to.Addr)
	if err != nil {
		return nil, err
	}
	o := &opening{Conn: tcp}
	return link.Greet(ctx, o, func() (link.Wire, error) {
		serverName, err := c.secureFirst(ctx, o, to.Addr)
		if err != nil {
			return nil, err
		}
		began := c.now() // before the server starts to count, however late its answer is read
		local, remote := addrPort(tcp.LocalAddr()), addrPort(tcp.RemoteAddr())
		request := details{Paths: c.Paths, From: local, To: remote, Lifetime: lifetime(c.identity(o, began, 0))}
		answer, rest, err := greet(o, request)
		if err != nil {
			return nil, err
		}
		s, err := c.newClient(answer, from, tcp, to.Lane)
		if err != nil {
			return nil, err
		}
		s.linkTLS = c.newLinkTLS(&s.secret, serverName)
		first := &link.First{Session: s, Local: tcp.LocalAddr(), Remote: tcp.RemoteAddr(), Lanes: s.lanes * c.LinksPerPath}
		// The client stops a little before the server does, so that no request has to be made twice.
		first.Identity = c.identity(o, began, answer.Lifetime-min(answer.Lifetime/8, link.RenewalTime/2))
		if s.paths&TCP != 0 {
			first.Wire, first.Path = c.wireOn(o, rest), TCP.shown("")
			return first, nil
		}
		first.Wire, first.Path, err = s.firstWire(ctx)
		if err != nil {
			return nil, err
		}
		_, _ = o.Write([]byte{movedOn}) // If the server has gone, the wire shows that.
		_ = tcp.Close()
		return first, nil
	})
}

// addrPort returns a TCP address in the form in which two can be compared.
func addrPort(addr net.Addr) netip.AddrPort {
	a := addr.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
}

// explain is [sock.Explain], and takes the end of a socket for the peer's.
func explain(err error) error {
	if errors.Is(err, cm.ErrTLS) { // which is explained already
		return err
	}
	if errors.Is(err, io.EOF) || errors.Is(err, sock.ErrReset) || errors.Is(err, sock.ErrBrokenPipe) {
		return link.ErrPeerGone
	}
	return sock.Explain(err)
}
