//go:build rdma && linux && cgo

package rdmacm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/hostport"
)

// The kernel can miss the answer to its own ARP request, and then looks again only at the end of
// its timeout. So that is short, and the question is repeated.
const (
	firstNeighbourWait   = 25 * time.Millisecond
	longestNeighbourWait = 400 * time.Millisecond
	neighbourTimeout     = 5 * time.Second
)

var errSilent = fmt.Errorf("%w: no answer in this address's share of the time", cm.ErrUnreachable)

// dialer is the goroutine that takes an outgoing id to its peer's answer, through each address
// of the peer's name. Whatever waits for the network is here, and so holds no worker.
//
// Every address gets a kernel id of its own. They share the queue pair, which is untouched until
// a server has accepted, or on iWARP until TCP has connected.
type dialer struct {
	id     *id
	stop   context.CancelFunc // at the answer, or at the end
	events chan event         // the outcome of the current step
	offers chan offer         // from Connect
	done   chan struct{}

	offer *offer    // nil until the first address is resolved and Connect has been called
	begun bool      // the kernel id from Bind, if any, has been used
	sent  time.Time // just before the last request left
}

// startDialer needs id.mu.
func (id *id) startDialer(addr string) {
	ctx, stop := context.WithCancel(context.Background())
	d := &dialer{id: id, stop: stop, events: make(chan event, 1), offers: make(chan offer, 1), done: make(chan struct{})}
	id.dialer = d
	id.transport.dialers.Go(func() {
		defer close(d.done)
		defer stop()
		err := d.dial(ctx, addr)
		id.mu.Lock()
		defer id.mu.Unlock()
		id.dialer = nil
		switch {
		case id.phase <= connecting:
			id.end(err)
		case id.phase >= ending:
			id.settleLater()
		}
	})
}

// stopDialer needs id.mu.
func (id *id) stopDialer() {
	if id.dialer != nil {
		id.dialer.stop()
	}
}

// passToDialer reports whether the dialer is the one to judge e. It needs id.mu.
func (id *id) passToDialer(e event) bool {
	if id.dialer == nil || id.phase > connecting {
		return false
	}
	select {
	case id.dialer.events <- e:
	default: // a step has one outcome
	}
	return true
}

// dial returns why the id is not connected, unless ctx ends first. Like package net it gives the
// first address's error, but not if a later one's application may have seen the request.
func (d *dialer) dial(ctx context.Context, addr string) (result error) {
	t := d.id.transport
	remotes, err := t.destinations(ctx, addr, d.id.bound.Addr())
	if err != nil {
		return err
	}
	for i, remote := range remotes {
		share := func() (context.Context, context.CancelFunc) {
			return hostport.Share(ctx, t.connectTimeout, i, len(remotes))
		}
		var err error
		if !t.iwarp && i < len(remotes)-1 {
			err = d.knock(ctx, remote.Addr(), share)
		}
		if err == nil {
			err = d.request(ctx, remote, share)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if errors.Is(err, context.DeadlineExceeded) {
			err = errSilent
		}
		if err != nil {
			result = cmp.Or(result, err)
			continue
		}
		// An application may have the request now, so only an answer leads to the next address.
		e, err := d.next(ctx)
		if err != nil {
			return err
		}
		switch err := t.requestError(e, time.Since(d.sent)); {
		case t.iwarp: // the queue pair is taken
			return err
		case errors.Is(err, cm.ErrRefused):
			result = cmp.Or(result, err)
		case maybeWrongAddress(e):
			result = err
		default:
			return err
		}
	}
	return result
}

// maybeWrongAddress reports whether e is what a kernel answers if the port has a listener on another
// of its host's addresses. A stock program's reject without data is the same. See [id.reject] for wv's.
func maybeWrongAddress(e event) bool {
	return e.kind == eventRejected && e.status == reasonConsumer && blank(e.data)
}

// shareFunc returns a context that ends after one address's share of the time.
type shareFunc func() (context.Context, context.CancelFunc)

// knock returns nil if a host answers at ip. On InfiniBand and RoCE a dead host is as silent as an
// application that holds the request. So this asks for port 0, which only a kernel can answer.
func (d *dialer) knock(ctx context.Context, ip netip.Addr, share shareFunc) error {
	if err := d.request(ctx, netip.AddrPortFrom(ip, 0), share); err != nil {
		return err
	}
	limited, cancel := share()
	defer cancel()
	e, err := d.next(limited)
	if err != nil || e.kind == eventRejected {
		return err
	}
	return d.id.transport.eventError(e, true)
}

// request returns nil once the request has left. It gives the resolution and the sending a share
// each, and none to the wait for Connect.
func (d *dialer) request(ctx context.Context, remote netip.AddrPort, share shareFunc) error {
	limited, cancel := share()
	defer cancel()
	if err := d.resolve(limited, remote); err != nil {
		return err
	}
	if err := d.awaitOffer(ctx); err != nil {
		return err
	}
	limited, cancel = share()
	defer cancel()
	return d.send(limited, remote)
}

func (d *dialer) next(ctx context.Context) (event, error) {
	select {
	case e := <-d.events:
		return e, nil
	case <-ctx.Done():
		return event{}, ctx.Err()
	}
}

// resolve finds the way to remote. A failure may mean that this host has just been renumbered.
func (d *dialer) resolve(ctx context.Context, remote netip.AddrPort) error {
	t, bound := d.id.transport, d.id.bound
	source := t.source(bound, remote.Addr(), recently())
	err := d.resolveFrom(ctx, source, remote)
	if err == nil || ctx.Err() != nil || t.failed() != nil {
		return err
	}
	if fresh := t.source(bound, remote.Addr(), time.Now()); fresh != source {
		err = d.resolveFrom(ctx, fresh, remote)
	}
	if errors.Is(err, errNoRoute) {
		return fmt.Errorf("%w: use an address on the network of %s, which has %v", err, t.Name, &t.addrs)
	}
	return err
}

func (d *dialer) resolveFrom(ctx context.Context, source, remote netip.AddrPort) error {
	id, t := d.id, d.id.transport
	if err := d.renew(ctx, source); err != nil {
		return err
	}
	e, err := d.findNeighbour(ctx, source, remote)
	if err != nil {
		return err
	}
	if e.device != t.context.device() {
		return fmt.Errorf("%w: the route to %v does not leave through %s: open the device that owns %v, or bind to one of %v",
			cm.ErrUnreachable, remote.Addr(), t.Name, e.local.Addr(), &t.addrs)
	}
	id.mu.Lock()
	id.local, id.remote = inZone(e.local, remote.Addr().Zone()), remote
	id.mu.Unlock()
	_, err = d.step(ctx, t.routing, eventRouteResolved, id.kernel.resolveRoute)
	return err
}

func (d *dialer) findNeighbour(ctx context.Context, source, remote netip.AddrPort) (event, error) {
	began := time.Now()
	for wait := firstNeighbourWait; ; wait = min(2*wait, longestNeighbourWait) {
		e, err := d.step(ctx, d.id.transport.calling, eventAddrResolved, func() error { return d.id.kernel.resolveAddr(source, remote, wait) })
		if !errors.Is(err, syscall.ETIMEDOUT) || time.Since(began) > neighbourTimeout {
			return e, err
		}
	}
}

// step makes a call of resolution, and waits for its outcome.
func (d *dialer) step(ctx context.Context, s *semaphore.Weighted, success eventKind, call func() error) (event, error) {
	t := d.id.transport
	if err := holding(ctx, s, call); err != nil {
		return event{}, cmp.Or(ctx.Err(), noRoute(err))
	}
	e, err := d.next(ctx)
	if err == nil && e.kind != success {
		err = t.eventError(e, true)
	}
	return e, err
}

// renew gives the id an unused kernel id for that source.
func (d *dialer) renew(ctx context.Context, source netip.AddrPort) error {
	id, t := d.id, d.id.transport
	id.mu.Lock()
	old, late := id.kernel, id.phase > connecting
	keep := late || !d.begun && source == id.bound
	d.begun = true
	if !keep {
		id.kernel = cmID{} // from now on its events are ignored
	}
	id.mu.Unlock()
	if late {
		return cm.ErrDisconnected
	}
	if keep {
		return nil
	}
	if old.exists() {
		_ = old.close() // fails only if the device has gone
		t.awaitEvent()
		select {
		case <-d.events:
		default:
		}
	}
	return holding(ctx, t.calling, func() error {
		kernel, err := t.outgoing(id.serial, source)
		id.mu.Lock()
		defer id.mu.Unlock()
		id.kernel = kernel
		return err
	})
}

// outgoing returns a kernel id for resolveAddr, whose choice of port won't do for the kernel's TCP.
func (t *transport) outgoing(s serial, source netip.AddrPort) (cmID, error) {
	if t.hostTCP || source.Port() != 0 {
		return t.bound(s, source, bothFamilies)
	}
	return t.newKernelID(s)
}

// awaitOffer asks for Connect, the first time.
func (d *dialer) awaitOffer(ctx context.Context) error {
	if d.offer != nil {
		return nil
	}
	id := d.id
	id.mu.Lock()
	if id.phase == resolving {
		id.phase = resolved
		id.sink.Event(cm.Event{Kind: cm.EventResolved})
	}
	id.mu.Unlock()
	select {
	case o := <-d.offers:
		d.offer = &o
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *dialer) send(ctx context.Context, remote netip.AddrPort) error {
	id, t := d.id, d.id.transport
	d.sent = time.Now()
	var err error
	if t.hostTCP {
		err = t.tcpConnects.do(ctx, remote, func() error {
			return id.send(*d.offer, func(kernel cmID, o offer) error { return connectUntil(ctx, kernel, o) })
		})
	} else {
		err = holding(ctx, t.calling, func() error { return id.send(*d.offer, cmID.connect) })
	}
	if err != nil {
		return cmp.Or(ctx.Err(), connectError(err))
	}
	return nil
}
