package auto

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"time"

	"github.com/wv/wv/cm/internal/link"
)

// session is the TLS connection of one wire. During the set-up it reads and writes something that waits,
// and then the wire, which does not.
type session struct {
	*tls.Conn
	under *underlay
}

// underlay is the [net.Conn] that crypto/tls asks for. Whoever owns what is behind it closes that, and ends its waits.
type underlay struct {
	io.ReadWriter
	local, remote net.Addr
}

func (u *underlay) LocalAddr() net.Addr            { return u.local }
func (u *underlay) RemoteAddr() net.Addr           { return u.remote }
func (*underlay) Close() error                     { return nil }
func (*underlay) SetDeadline(time.Time) error      { return nil }
func (*underlay) SetReadDeadline(time.Time) error  { return nil }
func (*underlay) SetWriteDeadline(time.Time) error { return nil }

// role is [tls.Client] or [tls.Server].
type role func(net.Conn, *tls.Config) *tls.Conn

// handshake returns the session even if it fails.
func handshake(ctx context.Context, as role, config *tls.Config, under *underlay) (*session, error) {
	s := &session{as(under, config), under}
	err := s.HandshakeContext(ctx)
	if err != nil && ctx.Err() != nil {
		err = fromUnderlay(ctx.Err())
	}
	return s, err
}

// secureWire runs a handshake on a device's new wire, and returns the wire that then takes its place, or w without TLS. It
// closes w if it fails.
func (get linkTLS) secureWire(ctx context.Context, as role, w link.Wire) (link.Wire, error) {
	if get == nil {
		return w, nil
	}
	config, err := get()
	if err != nil {
		_, _ = w.Close() // It has carried nothing.
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	records, traits := &waitingRecords{wireRecords: wireRecords{wire: w}, ctx: ctx, ready: make(chan struct{}, 1)}, w.Traits()
	var watcher sync.WaitGroup
	watcher.Go(func() { w.Watch(ctx, records.announce) })
	s, err := handshake(ctx, as, config, &underlay{records, traits.Local, traits.Remote})
	cancel()
	watcher.Wait()
	if err != nil {
		_, _ = w.Close()
		return nil, explainHandshake(err)
	}
	return newTLSWire(s, &records.wireRecords, nil), nil
}

// waitingRecords is a wire as a handshake needs it, before any link has it.
type waitingRecords struct {
	wireRecords
	ctx   context.Context
	ready chan struct{}
	mu    sync.Mutex // stands for the link's
}

func (r *waitingRecords) announce() {
	select {
	case r.ready <- struct{}{}:
	default:
	}
}

func (r *waitingRecords) Write(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.wire.Flush(&r.mu)
	n, err := r.wireRecords.Write(b)
	return n, fromUnderlay(err)
}

func (r *waitingRecords) Read(b []byte) (n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		r.wire.Flush(&r.mu)
		r.arrived, err = r.wire.Input(1, &r.mu)
		if len(r.arrived) > 0 {
			return r.wireRecords.Read(b)
		}
		if err != nil {
			return 0, fromUnderlay(err)
		}
		if pending := r.wire.Arm(); pending {
			r.announce()
		}
		select {
		case <-r.ready:
		case <-r.ctx.Done():
			return 0, r.ctx.Err()
		}
	}
}
