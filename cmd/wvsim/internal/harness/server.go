package harness

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/hostport"
)

// AnyPort is a free port on loopback.
const AnyPort = hostport.Loopback + ":0"

// Handler takes a request, and is responsible for freeing its endpoint. One goroutine calls it for
// all requests. If it returns a function, that runs on a goroutine of its own, with a context that
// ends when the server stops.
type Handler func(*endpoint.Endpoint) (rest func(context.Context))

// AcceptUntilEnd is a [Handler] that keeps a connection until its client has gone or the server stops.
func AcceptUntilEnd(ep *endpoint.Endpoint) func(context.Context) {
	ep.Accept(cm.Params{})
	return func(ctx context.Context) {
		defer ep.Free()
		_ = ep.NotifyDisconnect().Wait(ctx) // The client reports a failure.
	}
}

// Server passes the requests of a listener to a [Handler].
type Server struct {
	// Listener may be closed early, which leaves the handlers running.
	Listener *endpoint.Listener
	// Done is closed when the server takes no more requests.
	Done chan struct{}

	cancel   context.CancelFunc
	handlers sync.WaitGroup
	err      error
}

// Serve listens at addr, and serves until Stop or Close.
func Serve(p *endpoint.Provider, addr string, handle Handler) (*Server, error) {
	ln, err := p.Listen(addr)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &Server{Listener: ln, Done: make(chan struct{}), cancel: cancel}
	go func() {
		defer close(s.Done)
		s.err = s.run(ctx, handle)
	}()
	return s, nil
}

func (s *Server) run(ctx context.Context, handle Handler) error {
	for {
		ep, err := s.Listener.GetRequest(ctx)
		if errors.Is(err, context.Canceled) {
			return nil
		}
		if err != nil {
			return err
		}
		if rest := handle(ep); rest != nil {
			s.handlers.Go(func() { rest(ctx) })
		}
	}
}

// Addr returns an address at which this host reaches the server.
func (s *Server) Addr() string {
	addr := s.Listener.Addr().String()
	if host, port, err := net.SplitHostPort(addr); err == nil && hostport.Canonical(host) == hostport.Any {
		return net.JoinHostPort(hostport.Loopback, port)
	}
	return addr
}

// Stop takes no more requests, and waits for the handlers. It returns the listener's error, if
// that had failed or was closed before.
func (s *Server) Stop() error {
	s.cancel()
	<-s.Done
	s.handlers.Wait()
	return s.err
}

// Close is Stop, and also frees the address.
func (s *Server) Close() error { return errors.Join(s.Stop(), s.Listener.Close()) }
