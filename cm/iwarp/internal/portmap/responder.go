package portmap

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// retryTime is how often the port is asked for while another program has it. A test shortens it.
var retryTime = time.Second

// responder answers for all the listeners of the process, since a host has the port only once.
var responder struct {
	lifeMu sync.Mutex // held while it starts and stops
	stop   func()

	mu        sync.Mutex
	listeners []netip.AddrPort
}

// Publish has requests for a listener's address accepted, until withdraw is called once. Requests for
// any other get no answer. While another program has the port, the answers are left to that one.
func Publish(listener netip.AddrPort) (withdraw func()) {
	listener = netip.AddrPortFrom(listener.Addr().Unmap().WithZone(""), listener.Port())
	update(func(all []netip.AddrPort) []netip.AddrPort { return append(all, listener) })
	return func() {
		update(func(all []netip.AddrPort) []netip.AddrPort {
			i := slices.Index(all, listener)
			return slices.Delete(all, i, i+1)
		})
	}
}

func update(change func([]netip.AddrPort) []netip.AddrPort) {
	r := &responder
	r.lifeMu.Lock()
	defer r.lifeMu.Unlock()
	r.mu.Lock()
	r.listeners = change(r.listeners)
	wanted := len(r.listeners) > 0
	r.mu.Unlock()
	switch {
	case wanted && r.stop == nil:
		r.stop = start()
	case !wanted:
		r.stop()
		r.stop = nil
	}
}

// start has the port by its return, if that is free. stop joins the goroutine.
func start() (stop func()) {
	addr := &net.UDPAddr{Port: int(Port)}
	socket, err := net.ListenUDP("udp", addr)
	ctx, cancel := context.WithCancel(context.Background())
	var server sync.WaitGroup
	server.Go(func() {
		for ; err != nil; socket, err = net.ListenUDP("udp", addr) {
			select {
			case <-time.After(retryTime):
			case <-ctx.Done():
				return
			}
		}
		server.Go(func() { serve(socket) })
		<-ctx.Done()
		_ = socket.Close()
	})
	return func() {
		cancel()
		server.Wait()
	}
}

func serve(socket *net.UDPConn) {
	for b := make([]byte, requestSize); ; {
		n, from, err := socket.ReadFromUDPAddrPort(b)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if reply := answer(b[:n]); reply != nil {
			_, _ = socket.WriteToUDPAddrPort(reply, from) // The client asks again.
		}
	}
}

// answer returns the reply to a datagram, which is never longer than that, or nil.
func answer(datagram []byte) []byte {
	m, ok := parse(datagram)
	if !ok || m.kind != request || !published(m.server) {
		return nil
	}
	m.kind = accept
	return m.marshal()
}

func published(addr netip.AddrPort) bool {
	responder.mu.Lock()
	defer responder.mu.Unlock()
	return slices.ContainsFunc(responder.listeners, func(l netip.AddrPort) bool {
		return l == addr || l.Addr().IsUnspecified() && l.Port() == addr.Port()
	})
}
