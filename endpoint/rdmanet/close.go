package rdmanet

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
)

const (
	// closeWait is how long Close waits for the transport to send the end of the stream. A NIC
	// never does so at once.
	closeWait = time.Second
	// linkWait is how much longer it waits on a link. That may be changing its wire, or finding out
	// that the peer is stopped, and neither is a reason to report a loss.
	linkWait = 3 * time.Second
	// linger is how much longer a closed connection then keeps trying.
	linger = 3 * time.Minute
)

var errEndQueued = fmt.Errorf("%w: the end of the stream is still queued", cm.ErrUndelivered)

// CloseWrite ends this side's stream: the peer reads [io.EOF] after the data, and blocked and later
// Writes fail with [syscall.EPIPE]. Read carries on. It waits for the transport as Close does, and
// may be called again.
func (c *Conn) CloseWrite() error {
	if c.isClosed() {
		return c.opError("close", net.ErrClosed)
	}
	end, _ := c.finish()
	if !complete(end) {
		return c.opError("close", errEndQueued)
	}
	return c.writeError("close", cause(end.Err()))
}

// finish ends the stream, once, and gives the transport some time to send that. It also returns
// c.queued, which comes before the end.
func (c *Conn) finish() (end, queued *irp.Request) {
	c.writes.close(errWriteClosed)
	if c.end == nil {
		c.end = c.protocol.finish(c.closed.Load())
	}
	end, queued = c.end, c.queued
	c.writes.leave()
	awaitFor(end, closeWait)
	heldUp := queued != nil && !complete(queued) // by a peer that does not read
	if !complete(end) && !heldUp && c.ep.Stats().OnLink != 0 {
		awaitFor(end, linkWait)
	}
	return end, queued
}

// now is a context with which a wait does what it can without sleeping.
var now = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// awaitFor sets no timer for a Send that only waits to share a system call.
func awaitFor(req *irp.Request, limit time.Duration) {
	if err := req.Await(now); err != nil && !complete(req) {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		_ = req.Await(ctx) // The caller looks at the request.
	}
}

// Close fails blocked and later calls with [net.ErrClosed], discards what is unread, and releases
// the connection. The peer reads all that was written and then [io.EOF], however late it starts.
// On iwarp and on links that also holds if this process exits at once, as on TCP.
//
// Close never waits for the peer to read or close. If the transport has not taken the end of the
// stream within a second, as after a Write that has timed out, the error matches [cm.ErrUndelivered]
// and the connection keeps trying for 3 minutes. The provider's Shutdown waits for that; its Close
// does not, and the peer then gets [io.ErrUnexpectedEOF] in place of io.EOF. If no Write is held up,
// a link is given 4 seconds, so that a change of its path is only a pause.
//
// The error also matches cm.ErrUndelivered if the connection has broken with bytes queued that a
// Write had counted. So after nil, every such byte reaches a peer that goes on reading, or the
// provider's Close reports its loss.
func (c *Conn) Close() error {
	if again := c.closed.Swap(true); again {
		return c.opError("close", net.ErrClosed)
	}
	c.reads.close(net.ErrClosed)
	c.inbox.Close()
	end, queued := c.finish()
	if complete(end) {
		c.release()
		if queued != nil && queued.Err() != nil {
			return c.opError("close", fmt.Errorf("%w: an interrupted Write had left bytes queued: %w", cm.ErrUndelivered, cause(queued.Err())))
		}
		return nil // As on TCP, it is no error if the connection has broken.
	}
	timer := time.AfterFunc(linger, c.ep.Free) // which completes the request
	end.OnComplete(func(error) {
		timer.Stop()
		c.release()
	})
	return c.opError("close", errEndQueued)
}

// release frees the endpoint and the memory. By itself it gives the peer no io.EOF.
func (c *Conn) release() {
	c.ep.Free()
	c.inbox.Close()
	c.protocol.release()
}
