package iwarp

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/ddp"
	"github.com/wv/wv/internal/mpa"
)

// serve is the reader. It returns when the socket is closed or another goroutine has
// taken over, and reports whether to dial again.
func (c *conn) serve() (redial bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.qp.Closed() {
		switch err := c.read(); {
		case c.qp.Closed():
		case err == nil:
			c.clock.stalled = time.Time{}
			c.consume()
		case err == io.EOF && c.fallBack(): //nolint:errorlint // Read returns it bare
			return true
		case errors.Is(err, os.ErrDeadlineExceeded):
			c.tick()
			if c.react(); c.phase == open && !c.qp.Closed() {
				// A stack never shrinks back to the least size, which is enough for waiting.
				c.t.conns.Go(func() { c.serve() })
				return false
			}
		default:
			c.onReadError(err)
		}
		c.react()
	}
	c.hangUp()
	return false
}

// plainRead waits for input, releasing c.mu meanwhile.
func (c *conn) plainRead() error {
	tcp, handshake := c.tcp, c.phase != open
	c.mu.Unlock()
	defer c.mu.Lock()
	return c.in.read(tcp, handshake)
}

func (c *conn) onReadError(err error) {
	c.ending.peerClosed = true
	c.end(c.readError(err))
}

// readError says what a failed read means in this phase, or nil for an orderly end.
func (c *conn) readError(err error) error {
	eof := errors.Is(err, io.EOF)
	switch {
	case c.phase == awaitingReply && len(c.in.data) == 0 && (eof || errors.Is(err, errReset)):
		return fmt.Errorf("%w: the peer closed without an MPA Reply, so it is overloaded or is not iWARP", cm.ErrRefused)
	case !eof:
		return explain(err)
	case len(c.in.data) > 0:
		return fmt.Errorf("the stream ended within a frame: %w", io.ErrUnexpectedEOF)
	case c.phase == requested:
		return cmerr.ErrGaveUp
	case c.torn != nil && !errors.Is(c.torn, errBrokenPipe):
		return explain(c.torn) // the write took the socket's error
	}
	return nil
}

// consume handles every whole frame that has been read.
func (c *conn) consume() {
	for len(c.in.data) > 0 && !c.qp.Closed() {
		var n int
		switch c.phase {
		case open:
			n = c.consumeFPDU()
		case requested:
			c.end(fmt.Errorf("%w: the peer sent data before the MPA Reply", cm.ErrProtocol))
		default:
			n = c.consumeFrame()
		}
		if n == 0 {
			return
		}
		c.in.data = c.in.data[n:]
	}
}

func (c *conn) consumeFrame() int {
	frame, n, err := mpa.ParseFrame(c.in.data, c.phase == awaitingReply)
	switch {
	case err != nil:
		c.end(err)
	case n == 0:
	case frame.Reply:
		c.onReply(&frame)
	default:
		c.onRequest(&frame)
	}
	return n
}

func (c *conn) consumeFPDU() int {
	segment, n, intact := mpa.ParseFPDU(c.in.data, c.crc)
	switch {
	case !intact:
		c.qp.Fail(ddp.BadCRC, nil)
	case n == 0:
	case !c.heard && c.onFirstFPDU(segment):
	default:
		for !c.qp.Deliver(segment) {
			c.pause()
		}
	}
	return n
}

// pause stops reading until a receive is posted, so that TCP pushes back. A receive
// does not put the next look off, or a slow receiver would never get to it.
func (c *conn) pause() {
	resume := make(chan struct{})
	c.resume = resume
	c.react()
	c.mu.Unlock()
	select {
	case <-resume:
	case <-time.After(time.Until(c.clock.nextLook)):
	}
	c.mu.Lock()
	c.resume = nil
	if now := time.Now(); !now.Before(c.clock.nextLook) {
		c.look(now)
	}
}

func (c *conn) resumeReader() {
	if c.resume != nil {
		close(c.resume)
		c.resume = nil
	}
}
