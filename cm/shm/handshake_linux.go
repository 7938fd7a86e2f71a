package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/cmerr"
)

// What comes before the private data. A request has the server's IP address, then the
// client's and its port, which is 0 unless it is bound. An accept has that port.
const (
	requestPrefix = 16 + 16 + 2
	acceptPrefix  = 2
)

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

func (c *conn) Bind(addr string) (net.Addr, error) {
	b, err := bind(addr)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.expect(fresh); err != nil {
		b.close()
		return nil, err
	}
	c.bound = b
	return &b.addr, nil
}

// Resolve leaves the address to the link's set-up, which most connections skip.
func (c *conn) Resolve(addr string) (done bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.target = addr
	return true, c.expect(fresh)
}

func (c *conn) Connect(p cm.Params) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.expect(fresh); err != nil {
		return err
	}
	c.phase, c.request = awaitingReply, p.PrivateData
	return c.connect()
}

func (c *conn) connect() error {
	err := c.t.route(c)
	c.sendRequest()
	return err
}

var errDropped = fmt.Errorf("%w: the listener dropped the link before it saw the request: "+
	"it is closing, or has reached its Driver.MaxClients or Driver.IdleTimeout", cm.ErrRefused)

// lose handles the end of a link on which no listener saw the request. That link may
// be older than the Connect, and its listener replaced since. The next is not.
func (c *conn) lose(cause error) {
	if !c.retried && (errors.Is(cause, errPeerGone) || errors.Is(cause, cmerr.ErrNoListener)) {
		c.retried = true
		cause = c.connect()
	}
	if errors.Is(cause, errPeerGone) {
		cause = errDropped
	}
	if cause != nil {
		c.end(cause)
		c.hangUpIfClosed()
	}
}

// sendRequest does nothing while c waits for a slab.
func (c *conn) sendRequest() {
	if c.slab == nil {
		return
	}
	c.remote, c.local = c.link.remote, address{ip: c.link.remote.ip}
	if c.bound != nil {
		if c.local.port = c.bound.addr.port; !c.bound.addr.ip.IsUnspecified() {
			c.local.ip = c.bound.addr.ip
		}
	}
	var prefix [requestPrefix]byte
	*(*[16]byte)(prefix[:]), *(*[16]byte)(prefix[16:]) = c.remote.ip.As16(), c.local.ip.As16()
	binary.BigEndian.PutUint16(prefix[32:], c.local.port)
	c.put(kindRequest, prefix[:], c.request)
	c.link.tell(c, newsOpen)
}

// Establish is never asked for: the handshake has two steps.
func (c *conn) Establish() error { return cmerr.ErrOutOfOrder }

func (c *conn) Accept(p cm.Params) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.expect(requested); err != nil {
		return err
	}
	var prefix [acceptPrefix]byte
	binary.BigEndian.PutUint16(prefix[:], c.remote.port)
	c.put(kindAccept, prefix[:], p.PrivateData)
	c.link.tell(c, newsReady)
	if c.qp.Closed() {
		return c.qp.Err()
	}
	c.establish(nil)
	return nil
}

func (c *conn) Reject(data []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.expect(requested); err != nil {
		return err
	}
	c.put(kindReject, nil, data)
	c.qp.Disconnect()
	c.hangUpIfClosed()
	return nil
}

// onHandshake handles a record that comes before the connection is established. The
// payload is a copy.
func (c *conn) onHandshake(k kind, payload []byte) {
	holds := func(prefix int) bool { return len(payload) >= prefix && len(payload) <= prefix+maxPrivateData }
	switch {
	case c.phase == awaitingRequest && k == kindRequest && holds(requestPrefix):
		c.onRequest(payload)
	case c.phase == awaitingReply && k == kindAccept && holds(acceptPrefix):
		if c.bound == nil {
			c.local.port = binary.BigEndian.Uint16(payload)
		}
		c.establish(privateData(payload[acceptPrefix:]))
	case c.phase == awaitingReply && k == kindReject && holds(0):
		c.end(&cm.RejectError{Data: privateData(payload)})
	case c.phase == awaitingReply && k == kindRefuse:
		c.end(cmerr.ErrFull)
	default:
		c.fail(corrupt("handshake"))
	}
}

func privateData(b []byte) []byte {
	if len(b) == 0 {
		return nil
	}
	return b
}

func (c *conn) onRequest(payload []byte) {
	ln := c.link.listener
	if c.local = ln.addr; c.local.ip.IsUnspecified() {
		c.local.ip = parseIP(payload)
	}
	c.remote = address{parseIP(payload[16:]), binary.BigEndian.Uint16(payload[32:])}
	if c.remote.port == 0 { // the server picks it, so that its clients' addresses differ
		c.remote.port = uint16(firstEphemeral + c.t.labels.Add(1)%ephemerals)
	}
	if c.qp.Sink = ln.offer(c, c.event(cm.EventRequest, privateData(payload[requestPrefix:]))); c.qp.Sink == nil {
		c.put(kindRefuse, nil, nil)
		c.end(nil)
		return
	}
	c.phase = requested
}

func (c *conn) establish(data []byte) {
	c.phase, c.request = established, nil
	c.qp.Start(soft.ReadDepth, soft.ReadDepth)
	c.qp.Sink.Event(c.event(cm.EventEstablished, data))
}

func (c *conn) event(k cm.EventKind, data []byte) cm.Event {
	return cm.Event{Kind: k, Data: data, Local: &c.local, Remote: &c.remote}
}
