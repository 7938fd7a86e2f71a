package rdmanet

import (
	"net"
	"time"

	"github.com/wv/wv/irp"
)

const (
	// endGrace is how long a caller waits for the transport to send the end of the
	// stream. A NIC never does so at once, and the provider's Close may come next.
	endGrace = 250 * time.Millisecond
	// linger is how much longer a closed connection then keeps trying.
	linger = 30 * time.Second
)

// CloseWrite ends this side's stream: the peer reads [io.EOF] after the data, and
// Write fails with [syscall.EPIPE]. Read carries on. It waits no longer than Close.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	if c.isClosed() {
		c.mu.Unlock()
		return c.opError("close", net.ErrClosed)
	}
	end := c.postEnd()
	c.mu.Unlock()
	if !completesSoon(end) {
		return nil
	}
	return c.opError("close", cause(end.Err()))
}

// Close fails blocked and later calls with [net.ErrClosed], discards what is unread,
// and releases the connection. The peer reads all that was written and then [io.EOF],
// however late it starts.
//
// Close never waits for the peer to read or close. If the network is too congested
// to take the end of the stream within 250 ms, Close returns and the connection keeps
// trying for 30 seconds. The provider's Shutdown waits for that; its Close does not,
// and the peer then gets [io.ErrUnexpectedEOF] in place of io.EOF.
func (c *Conn) Close() error {
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return c.opError("close", net.ErrClosed)
	}
	c.closed = true
	c.readers.setDeadline(time.Time{}) // stops the timer, and wakes the callers
	c.writers.setDeadline(time.Time{})
	end := c.postEnd()
	c.mu.Unlock()

	if completesSoon(end) {
		return c.release()
	}
	timer := time.AfterFunc(linger, c.ep.Free) // which completes end
	end.OnComplete(func(error) {
		timer.Stop()
		_ = c.release() // nobody is left to tell
	})
	return nil
}

// postEnd ends the stream, once. The request completes after every data frame's. It
// needs c.mu.
func (c *Conn) postEnd() *irp.Request {
	if c.end == nil {
		c.end = c.postSend(c.endFrame)
		c.writers.Broadcast()
	}
	return c.end
}

func completesSoon(req *irp.Request) bool {
	if !complete(req) {
		select {
		case <-req.Done():
		case <-time.After(endGrace):
		}
	}
	return complete(req)
}

// release frees the endpoint and the memory. By itself it gives the peer no io.EOF.
func (c *Conn) release() error {
	c.ep.Free()
	return c.region.Close()
}
