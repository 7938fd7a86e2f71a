package iwarp

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/list"
)

// phase is a connection's place in the MPA exchange.
//
//	initiator: fresh -> awaitingReply -> open
//	responder: awaitingRequest -> requested -> open
//
// In any phase, a closed queue pair means that the connection has ended.
type phase uint8

const (
	fresh phase = iota
	awaitingReply
	awaitingRequest
	requested
	open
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
// One goroutine, the reader, dials, reads, keeps time and closes the socket. Others
// rouse it through the read deadline. Whoever has something to send writes it, and
// leaves what would block to a writer goroutine, which the reader joins.
//
// Lock order: conn.mu, then listener.mu, the domain's lock or that of the lingering set.
type conn struct {
	t        *transport
	in       inbox           // the reader's, except for Poll
	listener *listener       // the responder's, until the Request has come
	greeting list.Node[conn] // guarded by listener.mu

	mu       sync.Mutex
	qp       soft.QP
	phase    phase
	crc      bool
	since    time.Time // when the phase began
	tcp      stream
	graceful bool      // the socket is no longer abortive; see close.go
	frame    mpa.Frame // the initiator's Request, or the responder's Reply to be

	// The initiator's.
	target     string
	reserved   *reservation // holds the port from Bind until the dial
	from       net.Addr     // that port
	dialing    bool         // a socket that is not yet tcp may have that port
	fellBack   bool         // an earlier Request got no answer
	cancelDial context.CancelFunc

	// Sending.
	out     *outbox   // nil until the first FPDU
	written sync.Cond // writing or dialing was cleared
	writing bool
	holding bool  // a responder may not speak before the first FPDU (RFC 5044 section 7.1.2)
	heard   bool  // an FPDU has arrived
	torn    error // why a write stopped short; nothing can follow it

	shared *sharedRead   // nil until the first FPDU
	resume chan struct{} // set while the reader sleeps without reading
	clock  clock
	ending ending
}

func (t *transport) newConn(sink cm.Sink) *conn {
	c := &conn{t: t}
	c.qp.Config = soft.Config{Sink: sink, Domain: &t.Domain, Early: true, CompletesEarly: true}
	c.written.L = &c.mu
	return c
}

func (c *conn) Post(op *cm.Op) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.qp.Post(op); err != nil {
		return err
	}
	if op.Kind == cm.OpRecv && c.resume != nil {
		c.clock.received = true
		c.resumeReader()
	}
	c.react()
	return nil
}

func (c *conn) Disconnect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase == requested && !c.qp.Closed() {
		_ = c.reject(nil) // the peer may have gone
	}
	c.qp.Disconnect()
	c.shut()
}

// Destroy leaves the socket to the reader, which no longer reaches any buffer.
func (c *conn) Destroy() { c.Disconnect() }

// react does what a change to the queue pair calls for. It may release c.mu meanwhile.
func (c *conn) react() {
	if !c.qp.Closed() {
		c.transmit()
	}
	if c.qp.Closed() {
		c.interrupt()
	}
}

// end closes the queue pair because of the peer or the network.
func (c *conn) end(cause error) {
	switch {
	case c.phase == awaitingRequest:
		c.qp.Disconnect() // nobody knows of the connection yet
	case c.fellBack && errors.Is(cause, cm.ErrRefused):
		c.qp.End(cmerr.ErrNoAnswer)
	default:
		c.qp.End(cause)
	}
}

// abort is end for a connection on which nothing more can reach the peer.
func (c *conn) abort(cause error) {
	c.ending.dead = true
	if c.qp.Unsettled() {
		c.review()
	}
	c.qp.Abandon(cause)
	c.end(cause)
}

func (c *conn) event(kind cm.EventKind, data []byte) cm.Event {
	return cm.Event{Kind: kind, Data: data, Local: c.tcp.LocalAddr(), Remote: c.tcp.RemoteAddr()}
}
