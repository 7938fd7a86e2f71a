package rdmanet

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
	"github.com/wv/wv/irp"
)

// maxSends bounds the pending Sends, of which a peer that keeps to its credits causes few.
const maxSends = 64

type send struct {
	req   *irp.Request
	frame []byte
}

var errWriteClosed = fmt.Errorf("%w: CloseWrite has been called", syscall.EPIPE)

// Write returns when the transport has sent b, which then reaches the peer even if
// the Conn and its provider are closed at once. It blocks while the peer has too
// much unread, which is never less than 64 KiB and at most 256 KiB. Concurrent Writes
// do not interleave.
//
// After a timeout the stream carries on behind the first n bytes. The last of those
// may still be queued: they survive Close, but not the provider's.
func (c *Conn) Write(b []byte) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.awaitWritable(func() bool { return !c.writing }); err != nil {
		return 0, c.opError("write", err)
	}
	c.writing = true
	defer func() {
		c.writing = false
		c.writers.Broadcast()
	}()

	start := c.posted
	for n < len(b) && err == nil {
		err = c.awaitWritable(func() bool { return c.ledger.credits > 0 && len(c.spare) > 0 })
		if err == nil {
			var posted int
			posted, err = c.postData(b[n:])
			n += posted
		}
	}
	if err == nil {
		err = c.awaitSent()
	}
	if err != nil && c.sendErr != nil {
		n = int(max(0, c.sent-start))
	}
	return n, c.opError("write", err)
}

// The methods below need c.mu.

// awaitWritable returns nil when ready holds and data may be posted.
func (c *Conn) awaitWritable(ready func() bool) error {
	for {
		c.reapReceives()
		switch {
		case c.isClosed():
			return net.ErrClosed
		case c.writers.expired():
			return os.ErrDeadlineExceeded
		case c.end != nil:
			return errWriteClosed
		case c.err != nil || c.sendErr != nil:
			return cmp.Or(c.err, c.sendErr)
		case ready():
			return nil
		}
		c.writers.wait()
	}
}

// awaitSent waits for the posted data. Only its Sends can tell whether it went, since
// the peer may answer and close before they are seen to complete.
func (c *Conn) awaitSent() error {
	for c.sent < c.posted {
		switch {
		case c.isClosed():
			return net.ErrClosed
		case c.sendErr != nil:
			return cmp.Or(c.err, c.sendErr)
		case c.writers.expired():
			return os.ErrDeadlineExceeded
		}
		c.writers.wait()
	}
	return nil
}

// postData sends the start of b as one frame, and returns how much that was.
func (c *Conn) postData(b []byte) (int, error) {
	last := len(c.spare) - 1 // the buffer that is likeliest to be in the cache
	frame := c.spare[last][:frameSize]
	n, err := guard.Copy(frame[headerSize:], b)
	if err != nil {
		return 0, err
	}
	frame[0], frame[1] = frameData, c.ledger.pay(c.ledger.owed)
	c.spare = c.spare[:last]
	c.ledger.credits--
	c.posted += int64(n)
	c.postSend(frame[:headerSize+n])
	return n, nil
}

func (c *Conn) postSend(frame []byte) *irp.Request {
	req := c.ep.Send(frame)
	c.sends.Push(send{req, frame})
	if !complete(req) {
		req.OnComplete(c.onDone)
	}
	if c.sends.Len() > maxSends {
		c.abort(fmt.Errorf("%w: the peer has let %d credit frames pile up", cm.ErrLimit, maxSends))
	}
	c.reapSends()
	return req
}

// reapSends handles the Sends that have completed.
func (c *Conn) reapSends() {
	for c.sends.Len() > 0 && complete(c.sends.At(0).req) {
		s := c.sends.Pop()
		if c.sendErr == nil {
			c.sendErr = cause(s.req.Err())
		}
		if c.sendErr == nil && s.frame[0] == frameData {
			c.sent += int64(len(s.frame) - headerSize)
			c.spare = append(c.spare, s.frame[:0])
		}
		c.writers.Broadcast()
	}
}
