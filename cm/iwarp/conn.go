package iwarp

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/sock"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/list"
)

// stream is what a connection needs of a [net.TCPConn].
type stream interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
	SetLinger(seconds int) error
	SetKeepAliveConfig(net.KeepAliveConfig) error
}

// conn is a [cm.ID] on one TCP connection.
//
// One goroutine, the reader, dials, reads what no waiter polls for, keeps time and closes the
// socket. Others rouse it through the read deadline. Whoever has something to send writes it,
// and leaves what would block to a writer goroutine, which the reader joins.
//
// Lock order: conn.Mu, then listener.mu, the domain's lock or that of the lingering set.
type conn struct {
	soft.Conn
	t        *transport
	listener *listener       // the responder's, until the Request has come
	greeting list.Node[conn] // guarded by listener.mu

	// Mu guards the rest.
	crc       bool
	signed    bool      // the handshake has shown that both ends are wv; see identity.go
	unproxied bool      // and that the peer's own socket is at the other end; see confirm.go
	since     time.Time // when the phase began
	tcp       stream
	graceful  bool      // the socket is not abortive; see close.go
	frame     mpa.Frame // the initiator's Request, or the responder's Reply to be

	// The initiator's.
	reserved   *sock.Reservation // holds the port from Bind until the dial
	from       *net.TCPAddr      // that port
	dialing    bool              // a socket that is not yet tcp may have that port
	fellBack   bool              // an earlier Request got no answer
	cancelDial context.CancelFunc

	// Sending.
	out      *outbox   // nil until the first FPDU
	idle     sync.Cond // writing, writer, reading or dialing was cleared
	writing  bool      // a goroutine has the outbox
	writer   bool      // the writer goroutine is started
	holding  bool      // a responder may not speak before the first FPDU (RFC 5044 section 7.1.2)
	writeErr error     // why a write stopped short; nothing can follow it

	// Receiving.
	in      inbox
	partial *partial      // nil until one is needed
	shared  *sharedRead   // nil until the first FPDU
	resume  chan struct{} // set while the reader sleeps without reading
	heard   bool          // an FPDU has arrived
	reading bool          // a goroutine has the inbox
	stalled bool          // the queue pair has declined the inbox's first FPDU, or would

	clock  clock
	ending ending
}

func (t *transport) newConn(sink cm.Sink) *conn {
	c := &conn{t: t}
	c.QP.Config = soft.Config{Sink: sink, Domain: &t.Domain, Early: true, CompletesEarly: true}
	c.Link, c.idle.L = c, &c.Mu
	return c
}

// Posted implements [soft.Link].
func (c *conn) Posted(kind cm.OpKind) {
	switch {
	case kind != cm.OpRecv:
		if deferred := c.deferWrite(); !deferred {
			c.react()
		}
	case c.stalled:
		c.clock.received = true
		c.consume()
		if !c.stalled {
			c.resumeReader()
		}
		c.react()
	case c.out == nil || c.QP.Closed():
		c.react()
	}
	if kind == cm.OpRecv && c.clock.confirmAt.IsZero() {
		c.confirmLater()
	}
}

// Disconnect first writes what was only put off to share a system call.
func (c *conn) Disconnect(cause error) {
	c.Mu.Lock()
	if c.out != nil && c.out.burst.deferred > 0 {
		c.react()
	}
	c.Mu.Unlock()
	c.Conn.Disconnect(cause)
}

// Destroy releases all but the socket, which the reader closes once the peer needs it no more.
func (c *conn) Destroy() {
	c.Disconnect(nil)
	c.Mu.Lock()
	defer c.Mu.Unlock()
	c.QP.Release()
}

// react does what a change to the queue pair calls for. It may release c.Mu meanwhile.
func (c *conn) react() {
	if !c.QP.Closed() {
		c.transmit()
	}
	if c.QP.Closed() {
		c.interrupt()
	}
}

// end closes the queue pair because of the peer or the network.
func (c *conn) end(cause error) {
	if c.fellBack && errors.Is(cause, cm.ErrRefused) {
		cause = cmerr.ErrNoAnswer
	}
	if c.Phase == soft.AwaitingRequest && cause != nil && len(c.in.data) > 0 {
		c.listener.drop(c, cause) // A client that leaves without a word is a health check.
	}
	c.End(cause)
}

// abort is end for a connection on which nothing more can reach the peer.
func (c *conn) abort(cause error) {
	c.ending.dead = true
	if c.QP.Unsettled() {
		c.review()
	}
	c.QP.Abandon(cause)
	c.end(cause)
}

// Addrs implements [soft.Link].
func (c *conn) Addrs() (local, remote net.Addr) { return c.tcp.LocalAddr(), c.tcp.RemoteAddr() }
