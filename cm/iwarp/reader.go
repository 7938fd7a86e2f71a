package iwarp

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/sock"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/cmerr"
)

// serve is the reader. It returns when the socket is closed, and reports whether to dial again.
func (c *conn) serve() (redial bool) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	for !c.QP.Closed() {
		if c.stalled {
			c.pause()
			continue
		}
		switch err := c.read(); {
		case err == nil:
		case c.mayFallBack(err):
			c.fallBack()
			return true
		case errors.Is(err, os.ErrDeadlineExceeded):
			c.tick()
		default:
			c.onReadError(err)
		}
		c.react()
	}
	c.hangUp()
	return false
}

// plainRead waits for input, releasing c.Mu meanwhile, and consumes it. Nobody polls meanwhile.
func (c *conn) plainRead() error {
	if stalled := c.stallForBudget(); stalled {
		return nil
	}
	c.in.prepare(c.Phase != soft.Open)
	tcp := c.tcp
	c.Mu.Unlock()
	err := c.in.read(tcp)
	c.Mu.Lock()
	if err == nil {
		c.arrived()
	}
	return err
}

// arrived follows each read that has brought something.
func (c *conn) arrived() {
	c.clock.quietSince = time.Time{}
	if c.out != nil {
		c.out.burst.begun = false
	}
	c.consume()
	c.confirmLater()
}

// writeTookReset reports whether a write has taken the socket's error, which leaves the
// reader only an EOF. A reset that follows a FIN is a broken pipe.
func (c *conn) writeTookReset() bool {
	errno, taken := errors.AsType[syscall.Errno](c.writeErr)
	return taken && errno != sock.ErrBrokenPipe
}

// onReadError handles the end of the stream, also after that of the connection. It may
// release c.Mu meanwhile.
func (c *conn) onReadError(err error) {
	// After a reset, a write that is under way soon returns.
	for errors.Is(err, io.EOF) && c.writing {
		if _, closed := unacknowledged(c.tcp, true); !closed {
			break
		}
		c.idle.Wait()
	}
	if errors.Is(err, io.EOF) && c.writeTookReset() {
		err = c.writeErr
	}
	e := &c.ending
	e.byPeer, e.eof = e.byPeer || !c.QP.Closed(), errors.Is(err, io.EOF)
	switch cause := c.readError(err); {
	case cause != nil:
		c.abort(cause)
	case c.QP.Unsettled():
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
	closed := eof || errors.Is(err, sock.ErrReset)
	switch {
	case c.Phase == soft.AwaitingReply && len(c.in.data) == 0 && closed:
		return cmerr.ErrNoAnswer
	case c.Phase == soft.Requested && closed:
		return cmerr.ErrGaveUp
	case !eof:
		return sock.Explain(err)
	case c.QP.PeerEnded():
		return nil
	case c.QP.Peer == soft.Marking:
		return errCrashed
	case len(c.in.data) > 0 || c.partial.active():
		return fmt.Errorf("the stream ended within a frame: %w", io.ErrUnexpectedEOF)
	}
	return nil
}

// pause stops reading until a receive is posted, so that TCP pushes back. Each look also finds out
// whether the budget has room again. A receive does not put the next look off, or a slow receiver
// would never get to it.
func (c *conn) pause() {
	c.sleepUntil(c.clock.nextLook)
	if now := time.Now(); !now.Before(c.clock.nextLook) {
		c.tickWhileStalled(now)
	}
	if c.stalled {
		c.consume()
	}
	c.react()
}

// sleepUntil returns sooner after resumeReader. It releases c.Mu meanwhile.
func (c *conn) sleepUntil(deadline time.Time) {
	resume := make(chan struct{})
	c.resume = resume
	c.Mu.Unlock()
	select {
	case <-resume:
	case <-time.After(time.Until(deadline)):
	}
	c.Mu.Lock()
	c.resume = nil
}

func (c *conn) resumeReader() {
	if c.resume != nil {
		close(c.resume)
		c.resume = nil
	}
}
