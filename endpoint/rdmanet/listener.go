package rdmanet

import (
	"context"
	"net"
	"sync"

	"github.com/wv/wv/endpoint"
)

const (
	// maxRequests bounds the clients that a listener holds, at any stage.
	maxRequests = 4096
	// maxBuffered bounds those of them that have a connection's memory.
	maxBuffered = 128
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
}

// Listen listens at host:port with a zero [ListenConfig].
func Listen(p *endpoint.Provider, addr string) (net.Listener, error) {
	return new(ListenConfig).Listen(p, addr)
}

// Listen listens at host:port. An empty host means every local address, and port 0
// picks a free port. Accept returns a [*Conn], and never fails because of a client.
//
// Handshakes run in the background, each on its own. Up to 128 connections wait for
// Accept, and further clients wait in their handshake, up to 4,096 in all. Any more
// get [cm.ErrRefused]. Close ends all those, and leaves accepted connections alone.
func (lc *ListenConfig) Listen(p *endpoint.Provider, addr string) (net.Listener, error) {
	inner, err := p.Listen(addr)
	if err != nil {
		return nil, err
	}
	l := &listener{
		config:   *lc,
		provider: p,
		inner:    inner,
		requests: make(chan struct{}, maxRequests),
		places:   make(chan struct{}, maxBuffered),
		evict:    make(chan struct{}),
		ready:    make(chan *Conn),
		done:     make(chan struct{}),
	}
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

	requests chan struct{} // a token for each client
	places   chan struct{} // a token for each client that has memory
	evict    chan struct{} // a send takes over the place of a half-open client
	ready    chan *Conn
	done     chan struct{} // closed when run has released every client
}

// run gives each request a goroutine. It blocks only in GetRequest, and so always
// learns that the provider has closed the listener.
func (l *listener) run() {
	var clients sync.WaitGroup
	defer close(l.done)
	defer clients.Wait()
	for {
		ep, err := l.inner.GetRequest(context.Background())
		if err != nil {
			l.stop(cause(err))
			return
		}
		select {
		case l.requests <- struct{}{}:
		default:
			l.decline(ep, helloRefuse, "the listener is full")
			continue
		}
		clients.Add(1)
		go func() {
			r := request{listener: l, ep: ep}
			r.serve()
			clients.Done()
			r.checking.Wait() // an abandoned check still counts towards maxRequests
			<-l.requests
		}()
	}
}

func (l *listener) Accept() (net.Conn, error) {
	for l.ctx.Err() == nil {
		select {
		case c := <-l.ready:
			if c.ep.State() != endpoint.Freed {
				return c, nil
			}
			_ = c.release() // the provider is closing
		case <-l.ctx.Done():
		}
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
