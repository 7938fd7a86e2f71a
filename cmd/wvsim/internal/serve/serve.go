// Package serve is the server of "wvsim serve". It accepts each request with the request's own
// private data, and sends each message back. A client of package load, perf or rping gets its own
// protocol instead. What a client does can end only its own connection.
package serve

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/cmd/wvsim/internal/perf"
	"github.com/wv/wv/cmd/wvsim/load"
	"github.com/wv/wv/cmd/wvsim/rping"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/irp"
)

// The server's limits.
const (
	// MaxEcho is the longest message, in bytes. A longer one ends its connection.
	MaxEcho = 64 << 10
	// EchoWindow is how many messages a client may leave unanswered on a transport
	// without [cm.Limits.EarlyMessages]. Other transports push back instead.
	EchoWindow = 8
	// MaxClients is how many connections are served at once. More are refused.
	MaxClients = 1 << 16
)

// Server is a running server.
type Server struct {
	*harness.Server
	Provider *endpoint.Provider
	// Connections and Messages count those that it has served.
	Connections, Messages atomic.Int64

	window  int // receives posted on each connection
	buffers *echoBuffers
	perf    *perf.Server
	cycles  sync.WaitGroup // of the clients of bench that are connected
}

// Start opens a provider, and serves at addr until Close.
func Start(driver cm.Driver, config endpoint.Config, addr string) (*Server, error) {
	config.MaxEndpoints = MaxClients
	p, err := endpoint.Open(perf.SharePort(driver), config)
	if err != nil {
		return nil, err
	}
	s := &Server{Provider: p, window: EchoWindow, buffers: newEchoBuffers(p), perf: perf.NewServer(p)}
	if p.Limits().EarlyMessages {
		s.window = 1
	}
	if s.Server, err = harness.Serve(p, addr, s.handle); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return s, nil
}

// Close ends every connection, and closes the provider. A client that went without its echoes is
// no failure of the server's, and is counted in [endpoint.Totals.Undelivered].
func (s *Server) Close() error {
	err := s.Server.Close()
	for _, ep := range s.Provider.Endpoints() {
		if load.IsRequest(ep.PrivateData()) {
			ep.Free()
		}
	}
	s.cycles.Wait()
	s.buffers.release()
	_, leak := harness.Leaks(s.Provider)
	closed := s.Provider.Close()
	if errors.Is(closed, cm.ErrUndelivered) {
		closed = nil
	}
	return errors.Join(err, leak, closed)
}

func (s *Server) handle(ep *endpoint.Endpoint) func(context.Context) {
	data := ep.PrivateData()
	if perf.IsRequest(data) {
		return func(ctx context.Context) { s.perf.Serve(ctx, ep) }
	}
	if rping.IsRequest(data) {
		s.Connections.Add(1)
		return func(ctx context.Context) { _, _ = rping.Serve(ctx, ep, rping.MaxSize) } // The client reports a failure.
	}
	if load.IsRequest(data) {
		s.answerCycle(ep)
		return nil
	}
	c := &echoConn{ep: ep, buffers: s.buffers}
	if err := c.post(s.window); err != nil {
		c.fail()
		return nil
	}
	accept := ep.Accept(cm.Params{PrivateData: data})
	return func(ctx context.Context) {
		if err := accept.Wait(ctx); err != nil {
			c.fail()
			return
		}
		defer c.free()
		s.Connections.Add(1)
		for c.echo(ctx) == nil {
			s.Messages.Add(1)
		}
	}
}

// answerCycle posts no receive and has no goroutine wait, which would cost a client of bench a
// fifth of its rate.
func (s *Server) answerCycle(ep *endpoint.Endpoint) {
	accept := ep.Accept(cm.Params{PrivateData: ep.PrivateData()})
	s.cycles.Add(1)
	ep.NotifyDisconnect().OnComplete(func(error) { // The client reports a failure.
		defer s.cycles.Done()
		if accept.Err() == nil {
			s.Connections.Add(1)
		}
		ep.Free()
	})
}

type echoConn struct {
	ep      *endpoint.Endpoint
	buffers *echoBuffers
	posted  fifo.Queue[receive]
}

type receive struct {
	req *irp.Request
	buf *echoBuffer
}

func (c *echoConn) post(receives int) error {
	for range receives {
		buf, err := c.buffers.get()
		if err != nil {
			return err
		}
		c.posted.Push(receive{c.ep.Recv(buf.bytes), buf})
	}
	return nil
}

// echo sends one message back. The echo lets the client send another, so the receive
// is replaced first.
func (c *echoConn) echo(ctx context.Context) error {
	r := c.posted.Pop()
	defer c.buffers.put(r.buf)
	if err := r.req.Wait(ctx); err != nil {
		return err
	}
	if err := c.post(1); err != nil {
		return err
	}
	return c.ep.Send(r.buf.bytes[:r.req.N()]).Wait(ctx)
}

// fail also gives up the idle buffers, which may hold the locked memory that was lacking.
func (c *echoConn) fail() {
	c.free()
	c.buffers.release()
}

func (c *echoConn) free() {
	c.ep.Free()
	for c.posted.Len() > 0 {
		c.buffers.put(c.posted.Pop().buf)
	}
}
