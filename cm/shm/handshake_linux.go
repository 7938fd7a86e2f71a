package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/hostport"
)

// What comes before the private data. A request has the server's IP address, then the
// client's and its port, which is 0 unless it is bound. An accept has that port.
const (
	requestPrefix = 16 + 16 + 2
	acceptPrefix  = 2
)

func (c *conn) Bind(addr string) (net.Addr, error) {
	b, err := bind(addr)
	if err != nil {
		return nil, err
	}
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if err := c.Expect(soft.Fresh); err != nil {
		b.close()
		return nil, err
	}
	c.bound = b
	return &b.addr, nil
}

// SendRequest implements [soft.Link].
func (c *conn) SendRequest(data []byte) error {
	c.request = data
	return c.connect()
}

func (c *conn) connect() error {
	err := c.t.route(c)
	c.putRequest()
	return err
}

var errDropped = fmt.Errorf("%w: the listener dropped the link before it saw the request: "+
	"it is closing, or has reached its Driver.MaxClients or Driver.IdleTimeout", cm.ErrRefused)

// loseLink handles the end of a link on which no listener saw the request. That link may
// be older than the Connect, and its listener replaced since. The next is not.
func (c *conn) loseLink(cause error) {
	if !c.retried && (errors.Is(cause, errPeerGone) || errors.Is(cause, cmerr.ErrNoListener)) {
		c.retried = true
		cause = c.connect()
	}
	if errors.Is(cause, errPeerGone) {
		cause = errDropped
	}
	if cause != nil {
		c.End(cause)
		c.Shut()
	}
}

// putRequest does nothing while c waits for a slab.
func (c *conn) putRequest() {
	if c.slab == nil {
		return
	}
	c.remote, c.local = c.link.remote, address{ip: c.link.remote.ip}
	if c.bound != nil {
		c.local.port = c.bound.addr.port
		if !c.bound.addr.ip.IsUnspecified() {
			c.local.ip = c.bound.addr.ip
		}
	}
	var prefix [requestPrefix]byte
	*(*[16]byte)(prefix[:]), *(*[16]byte)(prefix[16:]) = c.remote.ip.As16(), c.local.ip.As16()
	binary.BigEndian.PutUint16(prefix[32:], c.local.port)
	c.put(kindRequest, prefix[:], c.request)
	c.link.tell(c, signalOpen)
}

// SendAccept implements [soft.Link].
func (c *conn) SendAccept(data []byte) error {
	var prefix [acceptPrefix]byte
	binary.BigEndian.PutUint16(prefix[:], c.remote.port)
	c.put(kindAccept, prefix[:], data)
	c.link.tell(c, signalReady)
	if c.QP.Closed() {
		return c.QP.Err()
	}
	c.establish(nil)
	return nil
}

// SendReject implements [soft.Link].
func (c *conn) SendReject(data []byte) error {
	c.put(kindReject, nil, data)
	return nil
}

// SendRefusal implements [soft.Link].
func (c *conn) SendRefusal() error {
	c.put(kindRefuse, nil, nil)
	return nil
}

// onHandshake handles a record that comes before the connection is established. The
// payload is a copy.
func (c *conn) onHandshake(k kind, payload []byte) {
	holds := func(prefix int) bool { return len(payload) >= prefix && len(payload) <= prefix+maxPrivateData }
	switch {
	case c.Phase == soft.AwaitingRequest && k == kindRequest && holds(requestPrefix):
		c.onRequest(payload)
	case c.Phase == soft.AwaitingReply && k == kindAccept && holds(acceptPrefix):
		if c.bound == nil {
			c.local.port = binary.BigEndian.Uint16(payload)
		}
		c.establish(privateData(payload[acceptPrefix:]))
	case c.Phase == soft.AwaitingReply && k == kindReject && holds(0):
		c.End(&cm.RejectError{Data: privateData(payload)})
	case c.Phase == soft.AwaitingReply && k == kindRefuse:
		c.End(cmerr.ErrFull)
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
	c.local = ln.addr
	if c.local.ip.IsUnspecified() {
		c.local.ip = parseIP(payload)
	}
	c.remote = address{parseIP(payload[16:]), binary.BigEndian.Uint16(payload[32:])}
	if c.remote.port == 0 { // the server picks it, so that its clients' addresses differ
		c.remote.port = hostport.Ephemeral(uint(c.t.labels.Add(1)))
	}
	if taken := ln.offer(c, privateData(payload[requestPrefix:])); !taken {
		c.put(kindRefuse, nil, nil)
		c.End(nil)
	}
}

// readDepth is how many Reads may be outstanding each way.
const readDepth = 1024

func (c *conn) establish(data []byte) {
	c.request = nil
	c.Opened(readDepth, readDepth, data)
}

// Addrs implements [soft.Link].
func (c *conn) Addrs() (local, remote net.Addr) { return &c.local, &c.remote }
