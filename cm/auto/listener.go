package auto

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/internal/sock"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/internal/hostport"
)

// listener is a TCP address, and the further ways that are offered to its clients. It opens none on an
// address which that one does not cover.
type listener struct {
	*carrier
	door   link.Door
	tcp    cm.Listener
	addr   netip.AddrPort
	config *tls.Config // nil without TLS

	shared    cm.Listener // or nil
	socket    string      // its name
	namespace string      // and where that is, if the listener has TLS
	noShared  error

	mu    sync.Mutex
	links map[linkID]*server

	scanning  sync.Mutex // guards the rest, and is held during slow calls to devices
	onDevices []*deviceListener
	noRDMA    error
	scanned   time.Time
	destroyed bool
}

// deviceListener listens on one address of a device. It is the door of that, so that the device's failure
// does not fail the listener.
type deviceListener struct {
	link.Door
	deviceOffer
	inner   cm.Listener
	failure atomic.Pointer[error]
}

func (d *deviceListener) Fail(err error) { d.failure.Store(&err) }

// Take lets a handshake finish although the listener is closing, since its client may have left the old wire.
func (d *deviceListener) Take(remote net.Addr, answer link.Answer) {
	d.Door.Take(remote, func(ctx context.Context, admit func() error) (link.Wire, error) {
		ctx, stop := withGrace(context.WithoutCancel(ctx), ctx.Done())
		defer stop()
		return answer(ctx, admit)
	})
}

func (c *carrier) Listen(addr string, door link.Door) (cm.Listener, error) {
	ln := &listener{carrier: c, door: door, links: make(map[linkID]*server)}
	if c.TLS != nil {
		var err error
		ln.namespace = networkNamespace()
		ln.config, err = ln.serverConfig()
		if err != nil {
			return nil, err
		}
	}
	config := net.ListenConfig{KeepAliveConfig: sock.KeepAlive(c.PeerTimeout)}
	config.SetMultipathTCP(false) // which lacks socket options that a wire uses
	socket, err := config.Listen(context.Background(), "tcp", addr)
	if err != nil {
		return nil, sock.Explain(err)
	}
	ln.addr = addrPort(socket.Addr())
	if c.Paths&SharedMemory != 0 {
		ln.shared, ln.socket, ln.noShared = listenShared(c.Directory, door, func(token []byte) ([]byte, func(link.Wire) error, error) {
			return ln.verify(SharedMemory, "", token)
		})
	}
	if ln.noShared != nil && c.Directory != "" && !errors.Is(ln.noShared, errors.ErrUnsupported) {
		return nil, errors.Join(fmt.Errorf("the setting Driver.Directory: %w", ln.noShared), socket.Close())
	}
	_, _ = ln.deviceOffers() // so that the first client need not wait for them
	ln.tcp = link.Accept(socket.Addr(), []net.Listener{socket}, func(client net.Conn) {
		door.Take(client.RemoteAddr(), func(ctx context.Context, admit func() error) (link.Wire, error) {
			return ln.answer(ctx, &opening{Conn: client}, admit)
		})
	})
	return ln, nil
}

func (ln *listener) Addr() net.Addr { return ln.tcp.Addr() }

func (ln *listener) Destroy() {
	ln.tcp.Destroy()
	if ln.shared != nil {
		ln.shared.Destroy()
	}
	ln.scanning.Lock()
	defer ln.scanning.Unlock()
	for _, d := range ln.onDevices {
		d.inner.Destroy()
	}
	ln.onDevices, ln.destroyed = nil, true
}

// scanInterval is how often the devices are looked at again, if clients come.
const scanInterval = time.Second

// deviceOffers returns the addresses on which devices listen, or else why there is none.
func (ln *listener) deviceOffers() (offers []deviceOffer, err error) {
	ln.scanning.Lock()
	defer ln.scanning.Unlock()
	if ln.Paths&RDMA != 0 && !ln.destroyed && time.Since(ln.scanned) >= scanInterval {
		ln.scan()
		ln.scanned = time.Now()
	}
	for _, d := range ln.onDevices[:min(len(ln.onDevices), maxOffers)] {
		offers = append(offers, d.deviceOffer)
	}
	return offers, ln.noRDMA
}

// scan needs ln.scanning.
func (ln *listener) scan() {
	ln.onDevices = slices.DeleteFunc(ln.onDevices, func(d *deviceListener) bool {
		failure := d.failure.Load()
		if failure != nil {
			d.inner.Destroy()
		}
		return failure != nil
	})
	devices, err := ln.usableDevices()
	for _, device := range devices {
		for _, ip := range device.Addrs {
			covered := ln.addr.Addr().IsUnspecified() && ip.IsGlobalUnicast() || ln.addr.Addr() == ip
			if covered && !slices.ContainsFunc(ln.onDevices, func(d *deviceListener) bool { return d.Device == device.Name && d.Addr.Addr() == ip }) {
				err = cmp.Or(ln.listenOn(device, ip), err)
			}
		}
	}
	ln.noRDMA = nil
	if len(ln.onDevices) == 0 {
		ln.noRDMA = cmp.Or(err, errors.New("no device has the listener's address"))
	}
}

func (ln *listener) listenOn(device rdmacm.Device, ip netip.Addr) error {
	d := &deviceListener{Door: ln.door}
	opened, err := ln.device(device.Name)
	if err != nil {
		return err
	}
	d.inner, err = opened.ListenForLinks(netip.AddrPortFrom(ip, 0).String(), d, func(token []byte) ([]byte, func(link.Wire) error, error) {
		return ln.verify(RDMA, device.Name, token)
	})
	if err != nil {
		return err
	}
	_, port, _ := hostport.Split(d.inner.Addr().String()) // every transport's addresses are host:port
	d.deviceOffer = deviceOffer{netip.AddrPortFrom(ip, port), device.Name, device.Kind}
	ln.onDevices = append(ln.onDevices, d)
	return nil
}

// offersFor returns none if there is a proxy in between, which a link must not go round.
func (ln *listener) offersFor(s *server) (o offers) {
	if !s.direct {
		const proxied = "the client has another address than it knows of, so a proxy or NAT is in between"
		return offers{NoSharedMemory: proxied, NoRDMA: proxied}
	}
	if s.paths&SharedMemory != 0 {
		o.SharedMemory, o.Namespace, o.NoSharedMemory = ln.socket, ln.namespace, reason(ln.noShared)
	}
	if s.paths&RDMA != 0 {
		var err error
		o.RDMA, err = ln.deviceOffers()
		o.NoRDMA = reason(err)
	}
	if ln.addr.Addr().IsUnspecified() {
		own := subnets()
		for _, subnet := range own[:min(len(own), maxOffers)] {
			o.TCP = append(o.TCP, netip.AddrPortFrom(subnet.Addr(), ln.addr.Port()))
		}
	}
	return o
}

func reason(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
