package rdmanet

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/irp"
)

const (
	sendBuffers = 4
	// memorySize covers the buffers and the two constant frames.
	memorySize = (receiveBuffers+sendBuffers)*frameSize + 2*headerSize
)

// Conn is the [net.Conn] that Dial and Accept return. Its methods are safe for
// concurrent use. A deadline fails only the calls, never the connection.
type Conn struct {
	ep       *endpoint.Endpoint
	region   *endpoint.Region
	network  string
	peerData []byte
	onDone   func(error) // completed, bound once so that a transfer allocates nothing for it
	// These never change, so any number of Sends can share them.
	creditFrame, endFrame []byte

	// mu is held while posting, which keeps the frames in order. It comes before every
	// lock of package endpoint, whose callbacks run with none held.
	mu               sync.Mutex
	readers, writers waiters
	ledger           ledger
	err              error // why nothing more will arrive
	closed           bool

	receives fifo.Queue[receive] // posted, oldest first
	unread   fifo.Queue[chunk]

	sends        fifo.Queue[send] // posted, oldest first
	spare        [][]byte         // send buffers not in use
	posted, sent int64            // payload bytes given to Send, and those that succeeded
	sendErr      error            // why a Send failed
	writing      bool             // a Write has its turn
	end          *irp.Request     // the Send of the end of the stream, once posted
}

// newConn posts the receives on ep, which is not yet connected. Unless it fails, the
// Conn owns ep.
func newConn(p *endpoint.Provider, ep *endpoint.Endpoint) (*Conn, error) {
	region, err := p.Alloc(memorySize, cm.Local)
	if err != nil {
		return nil, err
	}
	c := &Conn{ep: ep, region: region, network: p.Limits().Network, ledger: newLedger()}
	c.onDone = c.completed
	c.readers.L, c.writers.L = &c.mu, &c.mu

	memory := region.Bytes()
	carve := func(n int) (b []byte) {
		b, memory = memory[:0:n], memory[n:]
		return b
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.creditFrame = append(carve(headerSize), frameCredit, creditBatch)
	c.endFrame = append(carve(headerSize), frameEnd, 0)
	for range sendBuffers {
		c.spare = append(c.spare, carve(frameSize))
	}
	for range receiveBuffers {
		c.postReceive(carve(frameSize))
	}
	return c, nil
}

// completed is every transfer's callback. It looks at the queues, not at its own
// transfer, since one that is registered late runs out of order.
func (c *Conn) completed(error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reapSends()
	c.reapReceives()
}

// fail records that nothing more will arrive. It needs c.mu.
func (c *Conn) fail(err error) {
	if c.err == nil {
		c.err = cause(err)
	}
	c.readers.Broadcast()
	c.writers.Broadcast()
}

// abort ends a connection that the transport still holds to be sound. It needs c.mu.
func (c *Conn) abort(err error) {
	c.fail(err)
	c.ep.Disconnect()
}

// isClosed reports whether the Conn or its provider has been closed. It needs c.mu.
func (c *Conn) isClosed() bool { return c.closed || c.ep.State() == endpoint.Freed }

// PrivateData returns exactly the bytes that the peer gave: its [Dialer.PrivateData],
// or the reply of its [ListenConfig.Check].
func (c *Conn) PrivateData() []byte { return c.peerData }

// LocalAddr returns this side's address.
func (c *Conn) LocalAddr() net.Addr { return c.ep.LocalAddr() }

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() net.Addr { return c.ep.RemoteAddr() }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error { return c.setDeadline(t, &c.readers, &c.writers) }

// SetReadDeadline sets the deadline of Read, also of one that is blocked.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(t, &c.readers) }

// SetWriteDeadline sets the deadline of Write, also of one that is blocked.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(t, &c.writers) }

func (c *Conn) setDeadline(t time.Time, directions ...*waiters) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed() {
		return c.opError("set", net.ErrClosed)
	}
	for _, w := range directions {
		w.setDeadline(t)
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
