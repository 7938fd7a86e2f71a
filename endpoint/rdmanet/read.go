package rdmanet

import (
	"fmt"
	"io"
	"net"
	"os"

	"github.com/wv/wv/internal/guard"
	"github.com/wv/wv/irp"
)

type receive struct {
	req *irp.Request
	buf []byte
}

// chunk is a receive buffer that holds data for Read.
type chunk struct {
	buf  []byte
	data []byte // the unread part of buf; its capacity reaches to buf's end
}

// Read returns what has arrived, even if the connection has ended or the provider has
// closed since. After that it returns [io.EOF] if the peer called Close or CloseWrite.
// A connection that broke gives an error that matches [io.ErrUnexpectedEOF] and the cause.
func (c *Conn) Read(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		c.reapReceives()
		switch {
		case c.closed:
			return 0, c.opError("read", net.ErrClosed)
		case len(b) == 0:
			return 0, nil
		case c.readers.expired():
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		case c.unread.Len() > 0:
			n, err := c.take(b)
			return n, c.opError("read", err)
		case c.ledger.peerEnded:
			return 0, io.EOF
		case c.isClosed():
			return 0, c.opError("read", net.ErrClosed)
		case c.err != nil:
			return 0, c.opError("read", fmt.Errorf("%w: %w", io.ErrUnexpectedEOF, c.err))
		}
		c.readers.wait()
	}
}

// The methods below need c.mu.

// take keeps what it could not copy because b is bad memory.
func (c *Conn) take(b []byte) (n int, err error) {
	for n < len(b) && c.unread.Len() > 0 {
		first := c.unread.At(0)
		copied, err := guard.Copy(b[n:], first.data)
		if err != nil {
			return n, err
		}
		n += copied
		first.data = first.data[copied:]
		if len(first.data) == 0 {
			c.recycle(c.unread.Pop().buf)
		}
	}
	return n, nil
}

func (c *Conn) postReceive(buf []byte) {
	buf = buf[:frameSize]
	req := c.ep.Recv(buf)
	c.receives.Push(receive{req, buf})
	req.OnComplete(c.onDone)
}

// reapReceives handles the frames that have arrived.
func (c *Conn) reapReceives() {
	for c.err == nil && !c.closed && c.receives.Len() > 0 && complete(c.receives.At(0).req) {
		r := c.receives.Pop()
		if err := r.req.Err(); err != nil {
			c.fail(err)
			return
		}
		payload, err := c.ledger.receive(r.buf[:r.req.N()])
		switch {
		case err != nil:
			c.abort(err)
		case len(payload) == 0:
			c.postReceive(r.buf) // before a Write can spend the credits that it brought
		default:
			c.store(chunk{r.buf, payload})
		}
		if c.unread.Len() > 0 || c.ledger.peerEnded {
			c.readers.Broadcast()
		}
		c.writers.Broadcast()
	}
}

// store queues data for Read. It packs small frames together, so that a peer is held
// back by the bytes that it has written and not by the number of its Writes.
func (c *Conn) store(next chunk) {
	if n := c.unread.Len(); n > 0 {
		if last := c.unread.At(n - 1); len(next.data) <= cap(last.data)-len(last.data) {
			last.data = append(last.data, next.data...)
			c.recycle(next.buf)
			return
		}
	}
	c.unread.Push(next)
}

// recycle posts a data frame's buffer again, and owes the peer its credit.
func (c *Conn) recycle(buf []byte) {
	if c.err != nil || c.ledger.peerEnded {
		return
	}
	c.postReceive(buf)
	if c.ledger.owed++; c.ledger.owed == creditBatch {
		c.ledger.pay(creditBatch)
		c.postSend(c.creditFrame)
	}
}

func complete(req *irp.Request) bool {
	return req.Err() != irp.ErrPending //nolint:errorlint // it is never wrapped
}
