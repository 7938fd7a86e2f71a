package rdmanet

import (
	"context"
	"net"
	"sync"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/poll"
)

// ListenConfig holds a listener's options. The zero value accepts every client.
type ListenConfig struct {
	// Check, if set, decides on each client before any memory is spent on it. data is
	// the client's [Dialer.PrivateData]. The client gets reply either way: from
	// [Conn.PrivateData], or in a [*cm.RejectError]. 140 bytes fit on every transport;
	// the most is 8 less than the transport's limit, and more refuses the client.
	//
	// Checks run concurrently. ctx ends when the client gives up or the listener is
	// closed, which does not wait for them.
	Check func(ctx context.Context, client net.Addr, data []byte) (reply []byte, accept bool)
	// MaxWindow is as in [Dialer].
	MaxWindow int
}

// Listen listens at host:port with a zero [ListenConfig].
func Listen(p *endpoint.Provider, addr string) (net.Listener, error) {
	return new(ListenConfig).Listen(p, addr)
}

// Listen listens at host:port. An empty host means every local address, and port 0
// picks a free port. Accept returns a [*Conn], and never fails because of a client.
//
// Handshakes run in the background, each on its own. A client has its place in the backlog
// ([endpoint.Config.Backlog]) until Accept returns it, and one that finds none gets [cm.ErrRefused].
// Close ends all those, and leaves accepted connections alone.
func (lc *ListenConfig) Listen(p *endpoint.Provider, addr string) (net.Listener, error) {
	window, err := checkSettings(p, lc.MaxWindow)
	if err != nil {
		network := p.Limits().Network
		return nil, &net.OpError{Op: "listen", Net: network, Addr: target{network, addr}, Err: err}
	}
	inner, err := p.Listen(addr)
	if err != nil {
		return nil, err
	}
	l := &listener{config: *lc, provider: p, inner: inner, ready: poll.NewQueue[*request](), done: make(chan struct{})}
	l.config.MaxWindow = window
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	go l.run()
	return l, nil
}

type listener struct {
	config   ListenConfig
	provider *endpoint.Provider
	inner    *endpoint.Listener
	ctx      context.Context // its cause is what Accept fails with
	stop     context.CancelCauseFunc
	ready    *poll.Queue[*request]
	done     chan struct{} // closed when run has released every client
}

// run waits only in GetRequest, and so always learns that the provider has closed the listener.
func (l *listener) run() {
	var clients sync.WaitGroup
	defer close(l.done)
	defer l.releaseReady()
	defer clients.Wait()
	for {
		ep, err := l.inner.GetRequest(context.Background())
		if err != nil {
			l.stop(cause(err))
			return
		}
		r := &request{listener: l, ep: ep, leave: l.inner.Hold()}
		if carrier, _ := ep.Carrier(); carrier != nil && l.config.Check == nil {
			r.serve(func() {}) // Nothing in it waits.
		} else {
			clients.Add(1)
			go r.serve(clients.Done)
		}
	}
}

func (l *listener) releaseReady() {
	l.ready.Close()
	for r := l.next(); r != nil; r = l.next() {
		r.conn.release()
	}
}

// next returns nil if no client is ready and the listener has stopped.
func (l *listener) next() *request {
	var next [1]*request
	_, _ = l.ready.Wait(l.ctx, next[:])
	return next[0]
}

func (l *listener) Accept() (net.Conn, error) {
	for r := l.next(); r != nil; r = l.next() {
		r.leave()
		if l.ctx.Err() == nil && r.ep.State() != endpoint.Freed {
			return r.conn, nil
		}
		r.conn.release()
	}
	return nil, &net.OpError{Op: "accept", Net: l.provider.Limits().Network, Addr: l.Addr(), Err: context.Cause(l.ctx)}
}

func (l *listener) Addr() net.Addr { return l.inner.Addr() }

func (l *listener) Close() error {
	l.stop(net.ErrClosed)
	err := l.inner.Close()
	<-l.done
	return err
}
