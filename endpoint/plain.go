package endpoint

import (
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

var (
	errNoPlainClients = fmt.Errorf("%w: only auto.Driver without TLS shares its port with plain TCP clients", errors.ErrUnsupported)
	errPlainDropped   = fmt.Errorf("%w: the server reset a plain TCP client before its application had taken it", cm.ErrUnreceived)
)

// ListenWithPlain is Listen, and also passes to take each TCP client of the address that speaks first
// and does not use wv. take must not block or call the listener, and is not called once GetRequest has
// failed for the listener's end. Without [cm.Limits.PlainClients], the error matches [errors.ErrUnsupported].
func (p *Provider) ListenWithPlain(addr string, take func(*PlainConn)) (*Listener, error) {
	if !p.limits.PlainClients {
		return nil, p.opError("listen", typedAddr(addr), errNoPlainClients)
	}
	l, err := p.listen(addr, take)
	return l, p.opError("listen", typedAddr(addr), err)
}

// PlainConn is the [net.Conn] of a plain TCP client: see [Provider.ListenWithPlain]. It has a place in
// the listener's backlog until Claim, Reject or Close. The provider's Shutdown waits until it is closed,
// and its Close resets it.
type PlainConn struct {
	netConn
	socket   *net.TCPConn
	listener *Listener
	member   list.Node[PlainConn] // guarded by provider.mu
	closed   chan struct{}

	mu       sync.Mutex
	first    []byte // what the transport has read, and Read has yet to return
	claim    claim
	finished bool // by CloseWrite
	ended    bool
}

// netConn hides those methods of a socket that would skip the bytes that were read first.
type netConn = net.Conn

// Plain implements [cm.ListenSink].
func (l *listenSink) Plain(tcp *net.TCPConn, first []byte) bool {
	take := *l.takePlain
	if take == nil {
		return false
	}
	p := l.provider
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || l.full() {
		if l.err == nil {
			p.totals.add(func(t *Totals) { t.BacklogDrops++ })
		}
		_ = tcp.SetLinger(0)
		_ = tcp.Close()
		return true
	}
	c := &PlainConn{netConn: tcp, socket: tcp, listener: (*Listener)(l), closed: make(chan struct{}), first: first, claim: unclaimed}
	l.reserved.Add(1)
	p.mu.Lock()
	p.plain.PushBack(&c.member, c)
	p.mu.Unlock()
	take(c)
	return true
}

// Read implements [net.Conn]. It starts with the client's first byte.
func (c *PlainConn) Read(b []byte) (int, error) {
	c.mu.Lock()
	if len(c.first) == 0 {
		c.mu.Unlock()
		return c.socket.Read(b)
	}
	defer c.mu.Unlock()
	raw, err := c.socket.SyscallConn()
	if err == nil {
		err = raw.Read(func(uintptr) bool { return true }) // This fails after Close or the deadline.
	}
	if err != nil {
		return 0, err
	}
	n := copy(b, c.first)
	c.first = c.first[n:]
	return n, nil
}

// CloseWrite is that of [net.TCPConn].
func (c *PlainConn) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finished = true
	return c.socket.CloseWrite()
}

// Claim says that the application has taken the connection, and reports whether that is still open.
func (c *PlainConn) Claim() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leaveBacklog()
	return !c.ended
}

// leaveBacklog needs c.mu.
func (c *PlainConn) leaveBacklog() {
	if c.claim == unclaimed {
		c.claim = claimed
		c.listener.reserved.Add(-1)
	}
}

// Reject resets a client that the application does not want.
func (c *PlainConn) Reject() {
	if open := c.Claim(); open {
		c.listener.provider.totals.add(func(t *Totals) { t.Rejects++ })
		c.abort()
	}
}

// abort closes the connection so that the client cannot take a part of the stream for all of it.
func (c *PlainConn) abort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.finished {
		_ = c.socket.SetLinger(0)
	}
	_ = c.close()
}

// Close implements [net.Conn]. Before Claim it resets the client, which is counted and logged.
func (c *PlainConn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.close()
}

// close needs c.mu.
func (c *PlainConn) close() error {
	if c.ended {
		return c.socket.Close()
	}
	c.ended = true
	p := c.listener.provider
	if c.claim == unclaimed {
		_ = c.socket.SetLinger(0)
		p.totals.add(func(t *Totals) { t.Unreceived++ })
		p.fail("client turned away", identity{local: c.LocalAddr(), remote: c.RemoteAddr()}, errPlainDropped)
		c.leaveBacklog()
	}
	err := c.socket.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.plain.Remove(&c.member)
	close(c.closed)
	return err
}

// plainConns returns those that are open.
func (p *Provider) plainConns() []*PlainConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.plain.Values()
}
