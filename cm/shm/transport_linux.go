package shm

import (
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/internal/ring"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/hostport"
	"golang.org/x/sys/unix"
)

const network = "shm"

// carrier sets up rings between processes that meet at a Unix socket.
type carrier struct{ allowUsers []int }

func open(d Driver, options cm.Options) (cm.Transport, error) {
	return link.Open(link.Config{
		Carrier:        &carrier{d.AllowUsers},
		Network:        network,
		PrivateData:    512,
		MaxConnections: d.MaxConnections,
		MaxLinks:       d.MaxClients,
		MaxLinksName:   "MaxClients",
		IdleTimeout:    d.IdleTimeout,
		MaxEarly:       1280 << 10,
		OwnPorts:       true,
		NoSpin:         d.NoSpin,
	}, options), nil
}

func (*carrier) Close() error { return nil }

func (*carrier) Bind(addr string) (net.Addr, func(), error) {
	b, err := bind(addr)
	if err != nil {
		return nil, nil, err
	}
	return b.addr.public(), b.close, nil
}

func (c *carrier) Dial(ctx context.Context, to link.Target) (wire link.Wire, err error) {
	host, port, err := hostport.Split(to.Addr)
	if err != nil {
		return nil, err
	}
	ips, err := localIPs(host, cm.ErrUnreachable)
	if err != nil {
		return nil, err
	}
	if ips[0].IsUnspecified() {
		ips = loopbacks
	}
	for _, ip := range ips {
		source := ip
		if to.From != "" {
			source, _ = netip.ParseAddr(to.From) // It has come from Bind.
		}
		wire, err = c.dialAddress(ctx, source, address{ip, port})
		if !errors.Is(err, cmerr.ErrNoListener) {
			break
		}
	}
	return wire, err
}

func (c *carrier) dialAddress(ctx context.Context, from netip.Addr, to address) (link.Wire, error) {
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: to.socketName()})
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, cmerr.ErrNoListener
	case errors.Is(err, syscall.EAGAIN):
		return nil, cmerr.ErrFull
	case err != nil:
		return nil, err
	}
	return link.Greet(ctx, socket, func() (link.Wire, error) {
		if err := c.checkUser(socket); err != nil {
			return nil, err
		}
		_, _ = socket.Write(hello{from, to.ip}.marshal()) // A listener that has hung up may have said why.
		if err := receiveWelcome(socket); err != nil {
			return nil, err
		}
		return ring.Join(socket, verdictSize, checkVerdict, (&address{ip: from}).public(), to.public())
	})
}

func (c *carrier) Listen(addr string, door link.Door) (cm.Listener, error) {
	b, err := bind(addr)
	if err != nil {
		return nil, err
	}
	defer b.close() // the listening sockets are duplicates
	var sockets []net.Listener
	for _, bound := range b.sockets {
		socket, err := listenOn(bound)
		if err != nil {
			for _, socket := range sockets {
				_ = socket.Close()
			}
			return nil, err
		}
		sockets = append(sockets, socket)
	}
	return link.Accept(b.addr.public(), sockets, func(client net.Conn) {
		door.Take(nil, func(ctx context.Context, admit func() error) (link.Wire, error) {
			return link.Greet(ctx, client, func() (link.Wire, error) { return c.answer(client.(*net.UnixConn), b.addr, admit) })
		})
	}), nil
}

func listenOn(bound *os.File) (net.Listener, error) {
	// The kernel lowers the backlog to its own limit.
	if err := unix.Listen(int(bound.Fd()), math.MaxUint16); err != nil {
		return nil, os.NewSyscallError("listen", err)
	}
	return net.FileListener(bound)
}

// answer sets up the server's side of a ring, or tells the client why not. A client gets neither a place
// nor a segment until it has spoken.
func (c *carrier) answer(socket *net.UnixConn, local address, admit func() error) (link.Wire, error) {
	refuse := func(err error) (link.Wire, error) {
		_ = verdictFor(err).send(socket) // the client may have gone
		return nil, err
	}
	if _, err := socket.Write(welcome()); err != nil {
		return nil, link.ErrPeerGone
	}
	if err := c.checkUser(socket); err != nil {
		return refuse(err)
	}
	h, err := receiveHello(socket)
	if err != nil {
		return nil, err
	}
	if h.to != local.ip && !local.ip.IsUnspecified() {
		_ = noListener.send(socket)
		return nil, link.ErrPeerGone // It is no client of this listener's, and so is not reported.
	}
	if err := admit(); err != nil {
		return refuse(err)
	}
	fd, err := ring.Create()
	if err != nil {
		return refuse(err)
	}
	defer func() { _ = unix.Close(fd) }()
	wire, err := ring.Attach(socket, fd, ring.Server, (&address{h.to, local.port}).public(), (&address{ip: h.from}).public())
	if err != nil {
		return refuse(err)
	}
	if err := admitted.send(socket, fd); err != nil {
		_, _ = wire.Close()
		return nil, link.ErrPeerGone
	}
	return wire, nil
}
