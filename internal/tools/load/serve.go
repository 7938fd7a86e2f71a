package load

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/rping"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/internal/tools/perf"
	"github.com/wv/wv/irp"
)

// The limits of [Serve].
const (
	// MaxEcho is the longest message, in bytes. A longer one ends its connection.
	MaxEcho = 64 << 10
	// EchoWindow is how many messages a client may leave unanswered on a transport
	// without [cm.Limits.EarlyMessages]. Other transports push back instead.
	EchoWindow = 8
	// MaxClients is how many connections are served at once. More are refused.
	MaxClients = 1 << 16
)

// Served is what [Serve] has done.
type Served struct {
	Connections, Messages int64
}

// Serve listens at addr, tells listening where, and serves until ctx ends. It accepts
// each request with the request's own private data, and sends each message back.
// A client of package perf or rping gets its own protocol instead.
// What a client does can end only its own connection.
func Serve(ctx context.Context, driver cm.Driver, config endpoint.Config, addr string, listening func(net.Addr)) (_ Served, err error) {
	config.MaxEndpoints = MaxClients
	p, err := endpoint.Open(driver, config)
	if err != nil {
		return Served{}, err
	}
	defer func() { err = errors.Join(err, CloseServer(p)) }()
	return ServeOn(ctx, p, addr, listening)
}

// CloseServer closes a provider that has served. A client that went without its echoes is
// no failure of the server's, and is counted in [endpoint.Totals.Undelivered].
func CloseServer(p *endpoint.Provider) error {
	if err := p.Close(); !errors.Is(err, cm.ErrUndelivered) {
		return err
	}
	return nil
}

// ServeOn is [Serve] on the caller's provider, which has no other use and whose
// MaxEndpoints is [MaxClients].
func ServeOn(ctx context.Context, p *endpoint.Provider, addr string, listening func(net.Addr)) (Served, error) {
	ln, err := p.Listen(addr)
	if err != nil {
		return Served{}, err
	}
	listening(ln.Addr())

	e := &echoServer{window: EchoWindow, buffers: newEchoBuffers(p), perf: perf.NewServer(p)}
	if p.Limits().EarlyMessages {
		e.window = 1
	}
	err = e.run(ctx, ln)
	_ = ln.Close() // never fails
	e.buffers.release()
	return Served{e.connections.Load(), e.messages.Load()}, cmp.Or(err, leakError(alive(p)))
}

type echoServer struct {
	window                int // receives posted on each connection
	buffers               *echoBuffers
	perf                  *perf.Server
	connections, messages atomic.Int64
}

// run returns when every endpoint that it took is freed.
func (e *echoServer) run(ctx context.Context, ln *endpoint.Listener) error {
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for {
		ep, err := ln.GetRequest(ctx)
		if err != nil {
			if errors.Is(err, ctx.Err()) {
				return nil
			}
			return err
		}
		if perf.IsRequest(ep.PrivateData()) {
			clients.Go(func() { e.perf.Serve(ctx, ep) })
			continue
		}
		if rping.IsRequest(ep.PrivateData()) {
			e.connections.Add(1)
			clients.Go(func() { _, _ = rping.Serve(ctx, ep, rping.MaxSize) }) // The client reports a failure.
			continue
		}
		c := &echoConn{ep: ep, buffers: e.buffers}
		if c.post(e.window) != nil {
			c.fail()
			continue
		}
		accept := ep.Accept(cm.Params{PrivateData: ep.PrivateData()})
		clients.Go(func() {
			if accept.Wait(ctx) != nil {
				c.fail()
				return
			}
			defer c.free()
			e.connections.Add(1)
			for c.echo(ctx) == nil {
				e.messages.Add(1)
			}
		})
	}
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
