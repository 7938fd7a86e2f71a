package rdmanet

import (
	"cmp"
	"context"
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
	"github.com/wv/wv/internal/netbuf"
	"github.com/wv/wv/irp"
)

// maxSends bounds the pending Sends, of which a peer that keeps to the protocol causes fewer.
const maxSends = 4 * maxDepth

func (c *credited) write(ctx context.Context, buffers *net.Buffers) (n int64, queued *irp.Request, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	start := c.posted
	for len(*buffers) > 0 && err == nil {
		if err = c.awaitRoom(ctx); err == nil {
			err = c.postData(buffers)
		}
	}
	// Only its Sends can tell whether the data went, since the peer may answer and close before
	// they are seen to complete.
	for err == nil && c.sent < c.posted {
		err = c.awaitSend(ctx)
	}
	if c.err != nil || c.sendErr != nil || c.sent == c.posted {
		return max(0, c.sent-start), nil, err
	}
	return c.posted - start, c.lastData, err
}

func (c *credited) finish(bool) *irp.Request {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.progress(false)
	c.ledger.ended = true
	return c.postEmpty(flagEnd)
}

// The methods below need c.mu. Those that wait release it meanwhile.

// awaitRoom returns nil when data may be posted.
func (c *credited) awaitRoom(ctx context.Context) (err error) {
	for err == nil {
		blocked := func() bool { return c.ledger.stopped || !c.ledger.maySend() }
		c.progress(!blocked())
		switch {
		case c.err != nil || c.sendErr != nil:
			return cmp.Or(c.err, c.sendErr)
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case c.sends.Len() >= c.window.mostBytes/largeFrame:
			err = c.awaitSend(ctx)
		case blocked():
			c.awaitFrame(ctx)
		default:
			return nil
		}
	}
	return err
}

// awaitSend waits for the oldest Send.
func (c *credited) awaitSend(ctx context.Context) error {
	if c.sendErr == nil {
		oldest := c.sends.At(0).req
		c.mu.Unlock()
		err := await(ctx, oldest)
		c.mu.Lock()
		c.reapSends()
		if c.sendErr == nil {
			return err
		}
	}
	return cmp.Or(c.err, c.sendErr)
}

// postData sends the start of the buffers as one frame.
func (c *credited) postData(buffers *net.Buffers) error {
	more := len(*buffers) > 1 || len((*buffers)[0]) > smallFrame-headerSize
	buf := c.buffers.get(more && *c.ledger.credits.At(0))
	var n int
	err := guard.Do(func() {
		for _, part := range *buffers {
			n += copy(buf.bytes[headerSize+n:], part)
			if headerSize+n == len(buf.bytes) {
				break
			}
		}
	})
	if err != nil {
		c.buffers.put(buf)
		return err
	}
	netbuf.Consume(buffers, n)
	c.posted += int64(n)
	var f flags
	if c.ledger.usable() == 2 {
		f = flagStarved
	}
	if f != 0 || buf.region != nil {
		c.busyOut = true
		c.startIdleTimer()
	}
	c.lastData = c.post(buf, n, f)
	return nil
}

func (c *credited) postEmpty(f flags) *irp.Request {
	return c.post(buffer{bytes: make([]byte, headerSize)}, 0, f)
}

// post sends a frame whose n bytes of payload are in place.
func (c *credited) post(buf buffer, n int, f flags) *irp.Request {
	h := c.refill()
	if c.toldStop = c.ledger.full; c.toldStop {
		f |= flagStop
	}
	h.flags = f
	h.put(buf.bytes)
	c.ledger.spend()
	buf.bytes = buf.bytes[:headerSize+n]
	req := c.ep.Send(buf.bytes)
	c.sends.Push(transfer{req, buf})
	c.check(req)
	c.reapSends()
	if c.sends.Len() > maxSends {
		c.abort(fmt.Errorf("%w: %w: the peer has let %d frames pile up", cm.ErrDisconnected, cm.ErrLimit, maxSends))
	}
	return req
}

func (c *credited) reapSends() {
	for c.sends.Len() > 0 && complete(c.sends.At(0).req) {
		s := c.sends.Pop()
		c.sendErr = cmp.Or(c.sendErr, cause(s.req.Err()))
		if c.sendErr == nil {
			c.sent += int64(len(s.bytes) - headerSize)
		}
		c.buffers.put(s.buffer)
	}
}
