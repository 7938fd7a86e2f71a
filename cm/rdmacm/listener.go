//go:build rdma && linux && cgo

package rdmacm

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/workqueue"
)

type listener struct {
	transport *transport
	serial    serial
	kernel    []cmID
	addr      net.Addr

	mu   sync.Mutex    // held while calling the sink
	sink cm.ListenSink // nil after Destroy or a failure
}

func (t *transport) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	local, err := t.localAddress(addr)
	if err != nil {
		return nil, err
	}
	l := &listener{transport: t, sink: sink}
	if err := t.enrol(func(s serial) { l.serial, t.listeners[s] = s, l }); err != nil {
		return nil, err
	}
	err = l.listen(local)
	// A port that was picked may be taken in the other family, or on siw by TCP.
	for tries := 0; local.Port() == 0 && errors.Is(err, syscall.EADDRINUSE) && tries < 8; tries++ {
		l.release()
		err = l.listen(local)
	}
	if err != nil {
		l.Destroy()
		return nil, errors.Join(t.failed(), err)
	}
	return l, nil
}

// listen gives a wildcard a kernel id for each family. One for both won't do, since the kernel
// rejects IPv4 requests to an iWARP listener on ::.
func (l *listener) listen(local netip.AddrPort) error {
	ips, port := []netip.Addr{local.Addr()}, local.Port()
	if local.Addr().IsUnspecified() {
		ips = []netip.Addr{netip.IPv4Unspecified()}
		if hasIPv6() {
			ips = append(ips, netip.IPv6Unspecified())
		}
	}
	for _, ip := range ips {
		kernel, err := l.transport.bound(l.serial, netip.AddrPortFrom(ip, port), ownFamily)
		if err != nil {
			return err
		}
		l.kernel, port = append(l.kernel, kernel), kernel.local().Port()
	}
	l.addr = netAddr(netip.AddrPortFrom(local.Addr(), port))
	return listenOnEach(l.kernel, cmID.listen)
}

// listenOnEach does without a wildcard's second id, that for IPv6, if a device refuses the family.
// The kernel makes a wildcard listen on every device of the host, and fails if one of them does.
func listenOnEach(ids []cmID, listen func(cmID) error) error {
	for i, kernel := range ids {
		err := listen(kernel)
		if err != nil && (i == 0 || !errors.Is(err, syscall.EAFNOSUPPORT)) {
			return err
		}
	}
	return nil
}

// hasIPv6 is false for a kernel that was built or booted without it.
func hasIPv6() bool {
	fd, err := syscall.Socket(syscall.AF_INET6, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err == nil {
		_ = syscall.Close(fd)
	}
	return !errors.Is(err, syscall.EAFNOSUPPORT)
}

func (l *listener) release() {
	for _, kernel := range l.kernel {
		_ = kernel.close() // fails only for an id that the kernel no longer has
	}
	l.kernel = nil
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Destroy() {
	l.mu.Lock()
	l.sink = nil
	l.mu.Unlock()
	l.transport.forget(l.serial)
	l.release()
}

func (l *listener) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sink != nil {
		l.sink.Fail(err)
		l.sink = nil
	}
}

// request offers an incoming connection to its listener, or refuses it. A listener on
// a wildcard address also gets other devices' requests.
func (t *transport) request(e event) {
	zone := t.addrs.zoneOf(e.local.Addr())
	e.local, e.remote = inZone(e.local, zone), inZone(e.remote, zone)
	if l := t.findListener(e.serial); l != nil && e.device == t.context.device() && l.offer(e) {
		return
	}
	iwarp, request := e.device.iwarp(), e.request
	// In a flood the reader waits here, and the kernel's backlog bounds the rest.
	_ = t.refusing.Acquire(context.Background(), 1) // fails only if its context ends
	t.lanes.refusals.Insert(&workqueue.Work{Func: func() {
		defer t.refusing.Release(1)
		// These fail only if the peer or the device has gone.
		_ = refuse(request, iwarp)
		_ = request.close()
	}})
}

// offer reports whether the sink took the request.
func (l *listener) offer(e event) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.transport
	id := &id{transport: t, phase: requested, owesAnswer: true, kernel: e.request, local: e.local, remote: e.remote}
	id.reads = readDepths{in: t.readDepths().in, out: min(t.readDepths().out, e.reads.out)}
	id.marked = t.offersMailbox(e.reads)
	id.mu.Lock()
	defer id.mu.Unlock()
	if l.sink == nil || t.add(id) != nil {
		return false
	}
	e.request.setSerial(id.serial)
	id.sink = l.sink.Request(id, id.event(cm.EventRequest, e.data))
	if id.sink == nil {
		id.phase, id.kernel = ended, cmID{}
		t.forget(id.serial)
	}
	return id.sink != nil
}
