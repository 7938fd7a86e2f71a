package iwarp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/ddp"
)

// maxReadDepth is the most Reads that a peer may negotiate to have outstanding.
const maxReadDepth = 128

// maxPairWait bounds the pauses of a dial that waits for its pair of ports.
const maxPairWait = 4 * time.Second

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
		IRD:      soft.ReadDepth,
		ORD:      soft.ReadDepth,
		Data:     p.PrivateData,
	}
	c.releasePort()
	c.dialing = c.from != nil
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
	var tcp stream
	err := c.t.withDescriptor(func() (err error) {
		tcp, err = c.openStream()
		return err
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tcp, c.dialing = tcp, false
	c.written.Broadcast()
	if err == nil && !c.qp.Closed() {
		request := c.frame.Marshal()
		c.mu.Unlock()
		_, err = tcp.Write(request) // on a direct stream, this is what waits for the connect
		c.mu.Lock()
	}
	if errors.Is(err, errReset) || errors.Is(err, errBrokenPipe) {
		err = fmt.Errorf("%w: the peer closed before the request was sent", cm.ErrRefused)
	}
	if err != nil {
		c.abort(explain(err))
	}
	return tcp != nil
}

// dialWithNet opens a stream to any address, and looks host names up.
func (c *conn) dialWithNet() (stream, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c.mu.Lock()
	c.cancelDial = cancel
	if c.qp.Closed() {
		cancel()
	}
	c.mu.Unlock()

	var tcp net.Conn
	dial := func(reuse bool) (err error) {
		dialer := net.Dialer{LocalAddr: c.from, KeepAlive: -1} // keep-alive is set up later, out of the handshake's way
		dialer.Control = func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) {
				setAbortive(descriptor(fd))
				setReusable(descriptor(fd), reuse)
			})
		}
		tcp, err = dialer.DialContext(ctx, "tcp", c.target)
		return err
	}
	err := takePort(dial)
	// The last connection between these two ports may still linger.
	for pause := time.Millisecond; c.from != nil && errors.Is(err, errPairInUse) && pause < maxPairWait; pause *= 2 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		err = takePort(dial)
	}
	if err != nil {
		return nil, err
	}
	control(tcp.(*net.TCPConn), func(fd descriptor) { setReusable(fd, false) })
	return tcp.(*net.TCPConn), nil
}

// onReply handles the responder's answer.
func (c *conn) onReply(reply *mpa.Frame) {
	switch {
	case reply.Rejected && string(reply.Data) == cmerr.FullData:
		c.abort(cmerr.ErrFull)
		return
	case reply.Rejected:
		c.abort(&cm.RejectError{Data: reply.Data})
		return
	case reply.Markers:
		c.end(fmt.Errorf("%w: the peer wants MPA markers, which are not supported", cm.ErrProtocol))
		return
	}
	c.crc = c.frame.CRC || reply.CRC
	inbound, outbound := readDepths(reply)
	if reply.Enhanced && reply.ORD != mpa.AnyDepth && int(reply.ORD) > inbound {
		c.phase = open // so that the Terminate goes out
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
	inbound = soft.ReadDepth // kept a power of two, to which siw rounds its own depth up
	for inbound < min(int(peer.ORD), maxReadDepth) {
		inbound *= 2
	}
	return inbound, min(soft.ReadDepth, int(peer.IRD))
}

func (c *conn) establish(inbound, outbound int, data []byte) {
	c.phase, c.since = open, time.Now()
	c.frame.Data, c.cancelDial, c.fellBack = nil, nil, false
	if c.frame.Reply {
		c.tickBy(c.since.Add(grace))
	} else {
		c.tickBy(c.since.Add(firstMarkTime))
	}
	c.qp.Start(inbound, outbound)
	c.qp.Sink.Event(c.event(cm.EventEstablished, data))
}

// mayFallBack reports whether the peer's closing without a word may mean that it knows
// only revision 1 (RFC 6581 section 10).
func (c *conn) mayFallBack() bool {
	return c.phase == awaitingReply && c.frame.Revision == 2 && len(c.in.data) == 0 && !c.qp.Closed()
}

// fallBack prepares to dial again with revision 1.
func (c *conn) fallBack() {
	c.frame.Revision, c.frame.Enhanced, c.fellBack = 1, false, true
	_ = c.tcp.Close()
	c.tcp, c.dialing = nil, c.from != nil
}
