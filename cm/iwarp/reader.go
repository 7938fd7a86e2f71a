package iwarp

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/ddp"
)

// serve is the reader. It returns when the socket is closed or another goroutine has
// taken over, and reports whether to dial again.
func (c *conn) serve() (redial bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.qp.Closed() {
		switch err := c.read(); {
		case err == nil:
			c.clock.stalled = time.Time{}
			c.consume()
		case err == io.EOF && c.mayFallBack(): //nolint:errorlint // Read returns it bare
			c.fallBack()
			return true
		case errors.Is(err, os.ErrDeadlineExceeded):
			c.tick()
			c.react()
			if c.phase == open && !c.qp.Closed() {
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

// writeTookReset reports whether a write has taken the socket's error, which leaves the
// reader only an EOF. A reset that follows a FIN is a broken pipe.
func (c *conn) writeTookReset() bool {
	errno, taken := errors.AsType[syscall.Errno](c.torn)
	return taken && errno != errBrokenPipe
}

// onReadError handles the end of the stream, also after that of the connection. It may
// release c.mu meanwhile.
func (c *conn) onReadError(err error) {
	// After a reset, a write that is under way soon returns.
	for errors.Is(err, io.EOF) && c.writing {
		if _, closed := unacknowledged(c.tcp, true); !closed {
			break
		}
		c.written.Wait()
	}
	if errors.Is(err, io.EOF) && c.writeTookReset() {
		err = c.torn
	}
	e := &c.ending
	e.byPeer, e.eof = e.byPeer || !c.qp.Closed(), errors.Is(err, io.EOF)
	switch cause := c.readError(err); {
	case cause != nil:
		c.abort(cause)
	case c.qp.Unsettled():
		c.review()
		fallthrough
	default:
		c.end(nil)
	}
}

var errCrashed = fmt.Errorf("%w: the peer's process has exited without ending the connection", cm.ErrDisconnected)

// readError says what a failed read means in this phase, or nil for an orderly end.
func (c *conn) readError(err error) error {
	eof := errors.Is(err, io.EOF)
	closed := eof || errors.Is(err, errReset)
	switch {
	case c.phase == awaitingReply && len(c.in.data) == 0 && closed:
		return cmerr.ErrNoAnswer
	case c.phase == requested && closed:
		return cmerr.ErrGaveUp
	case !eof:
		return explain(err)
	case c.qp.PeerEnded():
		return nil
	case c.qp.Peer == soft.Marking:
		return errCrashed
	case len(c.in.data) > 0:
		return fmt.Errorf("the stream ended within a frame: %w", io.ErrUnexpectedEOF)
	}
	return nil
}

// consume handles every whole frame that has been read.
func (c *conn) consume() {
	for len(c.in.data) > 0 {
		var n int
		switch {
		case c.phase == open && !c.ending.garbled:
			n = c.consumeFPDU()
		case c.qp.Closed():
			n = len(c.in.data)
		case c.phase == requested:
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
		c.ending.garbled = true
		c.qp.Fail(ddp.BadCRC, nil)
	case n > 0:
		c.deliver(segment)
	}
	return n
}

func (c *conn) deliver(segment []byte) {
	first := !c.heard
	c.heard, c.holding = true, false
	if first && c.isRTRSend(segment) {
		c.qp.SkipMessage()
		return
	}
	for taken := c.qp.Deliver(segment); !taken; taken = c.qp.Deliver(segment) {
		c.pause()
	}
	if c.qp.PeerEnded() && !c.ending.interrupted {
		c.ending.byPeer = true
	}
}

// pause stops reading until a receive is posted, so that TCP pushes back. A receive
// does not put the next look off, or a slow receiver would never get to it.
func (c *conn) pause() {
	c.sleepUntil(c.clock.nextLook)
	if now := time.Now(); !now.Before(c.clock.nextLook) {
		c.look(now)
	}
}

// sleepUntil returns sooner after resumeReader. It releases c.mu meanwhile.
func (c *conn) sleepUntil(deadline time.Time) {
	resume := make(chan struct{})
	c.resume = resume
	c.react()
	c.mu.Unlock()
	select {
	case <-resume:
	case <-time.After(time.Until(deadline)):
	}
	c.mu.Lock()
	c.resume = nil
}

func (c *conn) resumeReader() {
	if c.resume != nil {
		close(c.resume)
		c.resume = nil
	}
}
