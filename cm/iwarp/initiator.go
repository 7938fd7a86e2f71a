package iwarp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/ddp"
	"github.com/wv/wv/internal/mpa"
	"github.com/wv/wv/internal/swqp"
)

// maxReadDepth is the most Reads that a peer may negotiate to have outstanding.
const maxReadDepth = 128

// expect returns an error unless the connection is alive in phase p.
func (c *conn) expect(p phase) error {
	if c.qp.Closed() {
		return c.qp.Err()
	}
	if c.phase != p {
		return cmerr.ErrOutOfOrder
	}
	return nil
}

// Bind holds the port with a listener, since package net binds only to listen or dial.
func (c *conn) Bind(addr string) (net.Addr, error) {
	ln, err := listenTCP(addr)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.expect(fresh); err != nil {
		return nil, errors.Join(err, ln.Close())
	}
	c.bound = ln
	return ln.Addr(), nil
}

// Resolve leaves a host name to the dial, which may wait for the network.
func (c *conn) Resolve(addr string) (done bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.target = addr
	return true, c.expect(fresh)
}

// Connect never asks for peer-to-peer mode: a connection may be freed at any moment,
// and closing before that mode's first message crashes Linux 6.1's siw.
func (c *conn) Connect(p cm.Params) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.expect(fresh); err != nil {
		return err
	}
	c.phase = awaitingReply
	c.frame = mpa.Frame{
		Revision: uint8(c.t.Revision),
		Enhanced: c.t.Revision == 2,
		CRC:      !c.t.NoCRC,
		IRD:      swqp.ReadDepth,
		ORD:      swqp.ReadDepth,
		Data:     p.PrivateData,
	}
	if c.bound != nil {
		c.from = c.bound.Addr()
		_ = c.bound.Close()
		c.bound = nil
	}
	c.t.conns.Go(func() {
		reserveStack(nil)
		for again := true; again; {
			again = c.dial() && c.serve()
		}
	})
	return nil
}

// Establish is never asked for: MPA's handshake has two steps.
func (c *conn) Establish() error { return cmerr.ErrOutOfOrder }

// dial connects and sends the Request. It reports whether there is a socket to serve.
func (c *conn) dial() bool {
	tcp, err := c.openStream()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tcp = tcp; err == nil && !c.qp.Closed() {
		request := c.frame.Marshal()
		c.mu.Unlock()
		_, err = tcp.Write(request) // on a direct stream, this is what waits for the connect
		c.mu.Lock()
	}
	if err != nil {
		c.end(c.readError(err))
	}
	return tcp != nil
}

// dialWithNet opens a stream to any address, and looks host names up.
func (c *conn) dialWithNet() (stream, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c.mu.Lock()
	if c.cancelDial = cancel; c.qp.Closed() {
		cancel()
	}
	c.mu.Unlock()

	// Keep-alive is set up at the first tick, out of the handshake's way.
	dialer := net.Dialer{LocalAddr: c.from, KeepAlive: -1}
	tcp, err := dialer.DialContext(ctx, "tcp", c.target)
	if err != nil {
		return nil, err
	}
	return tcp.(*net.TCPConn), nil
}

// onReply handles the responder's answer.
func (c *conn) onReply(reply *mpa.Frame) {
	switch {
	case reply.Rejected && string(reply.Data) == cmerr.FullData:
		c.ending.reset = true
		c.end(cmerr.ErrFull)
		return
	case reply.Rejected:
		c.ending.reset = true
		c.end(&cm.RejectError{Data: reply.Data})
		return
	case reply.Markers:
		c.end(fmt.Errorf("%w: the peer wants MPA markers, which are not supported", cm.ErrProtocol))
		return
	}
	c.crc = c.frame.CRC || reply.CRC
	inbound, outbound := readDepths(reply)
	if reply.Enhanced && reply.ORD != mpa.AnyDepth && int(reply.ORD) > inbound {
		c.qp.Fail(ddp.ReadDepthTooLow, nil)
		return
	}
	c.establish(inbound, outbound, reply.Data)
}

// readDepths returns how many Reads this side serves, and issues, at once, given the
// peer's frame. Without negotiation it is generous and cautious in turn.
func readDepths(peer *mpa.Frame) (inbound, outbound int) {
	if !peer.Enhanced {
		return maxReadDepth, 1
	}
	inbound = swqp.ReadDepth // kept a power of two, to which siw rounds its own depth up
	for inbound < min(int(peer.ORD), maxReadDepth) {
		inbound *= 2
	}
	return inbound, min(swqp.ReadDepth, int(peer.IRD))
}

func (c *conn) establish(inbound, outbound int, data []byte) {
	c.phase, c.since = open, time.Now()
	c.frame.Data, c.cancelDial = nil, nil
	c.tickBy(c.since.Add(grace))
	c.qp.Start(inbound, outbound)
	c.qp.Sink.Event(c.event(cm.EventEstablished, data))
}

// fallBack prepares to dial again with revision 1, if the peer's closing without a
// word may mean that it knows no other (RFC 6581 section 10).
func (c *conn) fallBack() bool {
	if c.phase != awaitingReply || c.frame.Revision == 1 || len(c.in.data) > 0 || c.qp.Closed() {
		return false
	}
	c.frame.Revision, c.frame.Enhanced = 1, false
	reset(c.tcp)
	c.tcp = nil
	return true
}
