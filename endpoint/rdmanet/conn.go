package rdmanet

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/rdmanet/internal/inbox"
	"github.com/wv/wv/irp"
)

// Conn is the [net.Conn] that Dial and Accept return. Its methods are safe for
// concurrent use. A deadline fails only the calls, never the connection.
type Conn struct {
	ep       *endpoint.Endpoint
	network  string
	peerData []byte
	protocol protocol
	bare     bare // the protocol, if it is that one
	inbox    inbox.Inbox

	reads, writes direction
	closed        atomic.Bool

	// These belong to whoever has the turn to write.
	single  [1][]byte // spares Write an allocation
	buffers net.Buffers
	queued  *irp.Request // the Send of the last bytes counted, if their Write has left it pending
	end     *irp.Request // the Send of the end of the stream, once posted
}

// protocol is how a stream's bytes travel as messages. It fills the Conn's inbox. Its own
// methods are called by whoever has the turn to write.
type protocol interface {
	inbox.Feeder
	// write returns when the transport has sent the buffers, or ctx has ended. It consumes what
	// it counts, and keeps none of them. If the last of those are yet to be sent, it returns their
	// Send, and is not called again before that has succeeded.
	write(ctx context.Context, buffers *net.Buffers) (n int64, queued *irp.Request, err error)
	// finish posts the end of the stream, behind all that has been counted. It is called once, and
	// is told whether the endpoint will be freed as soon as that is sent.
	finish(last bool) *irp.Request
	// release follows the endpoint's Free.
	release()
}

// newConn returns a Conn on ep, which is not yet connected. It has no protocol yet.
func newConn(p *endpoint.Provider, ep *endpoint.Endpoint) *Conn {
	c := &Conn{ep: ep, network: p.Limits().Network}
	c.inbox.Init()
	c.reads.init(&c.inbox)
	c.writes.init(nil)
	return c
}

// useBare makes c ready to receive a bare stream, and reports whether the transport can do that.
func (c *Conn) useBare(window int) bool {
	c.inbox.SetLimit(min(window, maxUnread))
	stream, err := c.ep.RecvStream(&c.inbox)
	if err == nil {
		c.bare = bare{Stream: stream, ep: c.ep}
		c.use(&c.bare)
	}
	return err == nil
}

// useCredits makes c ready to receive on any transport. If that fails, the inbox says why.
func (c *Conn) useCredits(p *endpoint.Provider, window int) {
	c.use(newCredited(p, c.ep, &c.inbox, window))
}

func (c *Conn) use(p protocol) { c.protocol, c.inbox.Feeder = p, p }

// isClosed reports whether the Conn or its provider has been closed.
func (c *Conn) isClosed() bool { return c.closed.Load() || c.ep.State() == endpoint.Freed }

// PrivateData returns exactly the bytes that the peer gave: its [Dialer.PrivateData],
// or the reply of its [ListenConfig.Check].
func (c *Conn) PrivateData() []byte { return c.peerData }

// TLS is [endpoint.Endpoint.TLS]: it has the peer's verified certificates, and is nil without TLS and after Close.
func (c *Conn) TLS() *tls.ConnectionState { return c.ep.TLS() }

// LocalAddr returns this side's address.
func (c *Conn) LocalAddr() net.Addr { return c.ep.LocalAddr() }

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() net.Addr { return c.ep.RemoteAddr() }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error { return c.setDeadline(t, &c.reads, &c.writes) }

// SetReadDeadline sets the deadline of Read, also of one that is blocked.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(t, &c.reads) }

// SetWriteDeadline sets the deadline of Write, also of one that is blocked.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(t, &c.writes) }

// setDeadline has its effect even if the provider has closed, since Read still gives what has arrived.
func (c *Conn) setDeadline(t time.Time, directions ...*direction) error {
	for _, d := range directions {
		d.setDeadline(t)
	}
	if c.isClosed() {
		return c.opError("set", net.ErrClosed)
	}
	return nil
}

// opError names the operation and addresses. It returns nil for a nil err.
func (c *Conn) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: c.network, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

// cause strips the operation and address from an error of package endpoint.
func cause(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

// await returns the request's result, or else the cause of ctx's end.
func await(ctx context.Context, req *irp.Request) error {
	if err := req.Await(ctx); err == nil {
		return nil
	}
	if !complete(req) {
		return context.Cause(ctx)
	}
	return cause(req.Err())
}

func complete(req *irp.Request) bool {
	return req.Err() != irp.ErrPending //nolint:errorlint // it is never wrapped
}
