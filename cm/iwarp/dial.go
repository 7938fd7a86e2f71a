package iwarp

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/wv/wv/cm/internal/sock"
	"github.com/wv/wv/cm/iwarp/internal/portmap"
	"github.com/wv/wv/internal/hostport"
)

// maxPairWait bounds the pauses of a dial that waits for its pair of ports.
const maxPairWait = 4 * time.Second

// dialWithNet opens a stream to any address, and looks host names up.
func (c *conn) dialWithNet() (stream, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c.Mu.Lock()
	c.cancelDial = cancel
	if c.QP.Closed() {
		cancel()
	}
	c.Mu.Unlock()
	if c.t.PortMapper || c.from != nil {
		return c.dialEach(ctx)
	}
	return dialTCP(ctx, nil, c.Target, c.t.connectTimeout)
}

// dialTCP takes a from that may be nil. Package net shares the timeout among a name's addresses.
func dialTCP(ctx context.Context, from *net.TCPAddr, to string, timeout time.Duration) (stream, error) {
	dialer := net.Dialer{KeepAlive: -1} // keep-alive is set up later, out of the handshake's way
	if from != nil {
		dialer.LocalAddr = from
	}
	if _, err := netip.ParseAddrPort(to); err != nil {
		dialer.Timeout = timeout
	}
	var tcp net.Conn
	dial := func(reuse bool) (err error) {
		dialer.Control = func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) { sock.SetReusable(sock.Descriptor(fd), reuse) })
		}
		tcp, err = dialer.DialContext(ctx, "tcp", to)
		return err
	}
	err := sock.TakePort(dial)
	// The last connection between these two ports may still linger. And a child process that is
	// being started keeps the socket of the last address that was tried.
	busy := func() bool { return errors.Is(err, sock.ErrPairInUse) || errors.Is(err, sock.ErrInUse) }
	for pause := time.Millisecond; from != nil && busy() && pause < maxPairWait; pause *= 2 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		err = sock.TakePort(dial)
	}
	if err != nil {
		return nil, err
	}
	sock.Control(tcp.(*net.TCPConn), func(fd sock.Descriptor) { sock.SetReusable(fd, false) })
	return tcp.(*net.TCPConn), nil
}

// dialEach tries the host's addresses one by one. Like package net, it returns the first one's error.
// But net would try two at once from one port, and hide that the port was busy for a later one.
func (c *conn) dialEach(ctx context.Context) (stream, error) {
	host, port, err := hostport.Split(c.Target)
	if err != nil {
		return nil, err
	}
	ips, first := hostport.LookUp(ctx, cmp.Or(host, hostport.Any))
	if c.from != nil && !c.from.IP.IsUnspecified() {
		otherFamily := func(ip netip.Addr) bool { return ip.Is4() != (c.from.IP.To4() != nil) }
		if own := slices.DeleteFunc(slices.Clone(ips), otherFamily); len(own) > 0 {
			ips = own
		}
	}
	for i, ip := range ips {
		limited, cancel := hostport.Share(ctx, c.t.connectTimeout, i, len(ips))
		tcp, err := c.dialOne(limited, netip.AddrPortFrom(ip, port))
		cancel()
		if err == nil {
			return tcp, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

func (c *conn) dialOne(ctx context.Context, to netip.AddrPort) (stream, error) {
	if !c.t.PortMapper {
		return dialTCP(ctx, c.from, to.String(), 0)
	}
	client, server, err := askPortMapper(ctx, c.from, net.UDPAddrFromAddrPort(to))
	if err != nil {
		return nil, err
	}
	return dialTCP(ctx, net.TCPAddrFromAddrPort(client), server.String(), 0)
}

// askPortMapper returns the two ends of the connection to make. The client's is picked beforehand,
// since the server's kernel keeps what it is told until a connection comes from there.
func askPortMapper(ctx context.Context, from *net.TCPAddr, to *net.UDPAddr) (client, server netip.AddrPort, err error) {
	local := new(net.UDPAddr)
	if from != nil {
		local.IP, local.Zone = from.IP, from.Zone
	}
	route, err := net.DialUDP("udp", local, to) // which sends nothing
	if err != nil {
		return client, server, err
	}
	defer route.Close()
	local, server = route.LocalAddr().(*net.UDPAddr), route.RemoteAddr().(*net.UDPAddr).AddrPort()
	if from == nil {
		r, err := sock.Reserve(&net.TCPAddr{IP: local.IP, Zone: local.Zone})
		if err != nil {
			return client, server, err
		}
		defer r.Release()
		from = r.Addr
	}
	client = netip.AddrPortFrom(local.AddrPort().Addr(), uint16(from.Port))
	port, err := portmap.Query(ctx, client, server)
	return client, netip.AddrPortFrom(server.Addr(), port), err
}
