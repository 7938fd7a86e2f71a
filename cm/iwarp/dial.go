package iwarp

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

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
	if c.t.PortMapper {
		return dialMapped(ctx, c.from, c.Target, c.t.connectTimeout)
	}
	return dialTCP(ctx, c.from, c.Target, c.t.connectTimeout)
}

// SetConnectTimeout implements [cm.Budgeter].
func (t *transport) SetConnectTimeout(d time.Duration) { t.connectTimeout = d }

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
			return raw.Control(func(fd uintptr) {
				setAbortive(descriptor(fd))
				setReusable(descriptor(fd), reuse)
			})
		}
		tcp, err = dialer.DialContext(ctx, "tcp", to)
		return err
	}
	err := takePort(dial)
	// The last connection between these two ports may still linger.
	for pause := time.Millisecond; from != nil && errors.Is(err, errPairInUse) && pause < maxPairWait; pause *= 2 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		err = takePort(dial)
	}
	if err != nil {
		return nil, err
	}
	control(tcp.(*net.TCPConn), func(fd descriptor) { setReusable(fd, false) })
	return tcp.(*net.TCPConn), nil
}

// dialMapped tries each of the host's addresses, at the port that its port mapper gives. Like
// package net, it returns the first one's error.
func dialMapped(ctx context.Context, from *net.TCPAddr, to string, timeout time.Duration) (stream, error) {
	host, port, err := hostport.Split(to)
	if err != nil {
		return nil, err
	}
	ips, first := hostport.LookUp(ctx, cmp.Or(host, hostport.Any))
	for i, ip := range ips {
		limited, cancel := hostport.Share(ctx, timeout, i, len(ips))
		client, server, err := askPortMapper(limited, from, net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip, port)))
		var tcp stream
		if err == nil {
			tcp, err = dialTCP(limited, net.TCPAddrFromAddrPort(client), server.String(), 0)
		}
		cancel()
		if err == nil {
			return tcp, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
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
		r, err := reserve(&net.TCPAddr{IP: local.IP, Zone: local.Zone})
		if err != nil {
			return client, server, err
		}
		defer closeSocket(r.fd) //nolint:errcheck // it has never carried anything
		from = r.addr
	}
	client = netip.AddrPortFrom(local.AddrPort().Addr(), uint16(from.Port))
	port, err := portmap.Query(ctx, client, server)
	return client, netip.AddrPortFrom(server.Addr(), port), err
}
