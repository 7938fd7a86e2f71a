package iwarp

import (
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/internal/ddp"
	"github.com/wv/wv/internal/guard"
)

// outbox is the sending state. It belongs to whoever has set conn.writing.
type outbox struct {
	socket socket
	batch  *batch // what is being written, or nil
	mss    int
	askMSS bool   // the last batch was large, and the MSS grows with the window
	loop   func() // conn.writeLoop, bound once so that starting it allocates nothing
}

// transmit writes one batch if the socket takes it at once, and leaves the rest to the
// writer goroutine. It releases c.mu meanwhile.
func (c *conn) transmit() {
	if c.phase != open || c.writing || c.torn != nil {
		return
	}
	if c.out == nil && c.introduces() {
		c.qp.Nudge()
	}
	if !c.qp.Pending() || c.holding {
		return
	}
	if c.out == nil {
		c.out = &outbox{askMSS: true, loop: c.writeLoop}
		c.out.socket.init(c.tcp)
	}
	c.qp.NudgeIfNews()
	if !c.clock.watching {
		c.clock.watching = true
		c.tickBy(time.Now().Add(watchInterval))
	}
	c.writing = true
	if c.writeBatch(false) {
		go c.out.loop()
	} else {
		c.stopWriting()
	}
}

// introduces reports whether it is time for the first FPDU to be a mark.
func (c *conn) introduces() bool {
	switch {
	case c.qp.Peer != soft.Unknown:
		return c.qp.Peer == soft.Marking
	case c.frame.Reply:
		return c.qp.Pending() && !c.holding
	}
	// The responder may be holding a transfer until it hears from this side.
	return c.qp.Pending() || c.qp.Receiving() || c.t.Exposed()
}

func (c *conn) writeLoop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for more := true; more; {
		more = c.writeBatch(true)
	}
	c.stopWriting()
	c.react()
}

func (c *conn) stopWriting() {
	c.writing = false
	c.written.Broadcast()
}

// writeBatch writes the current batch, or else a new one, and reports whether there
// is more to write. It releases c.mu meanwhile.
func (c *conn) writeBatch(wait bool) (more bool) {
	o := c.out
	if o.batch == nil {
		if o.askMSS {
			o.mss = min(max(o.socket.mss(), 128), mpa.MaxSend)
		}
		o.batch = batches.Get().(*batch)
		if err := guard.Do(func() { o.batch.fill(&c.qp, o.mss, c.crc) }); err != nil {
			c.qp.Fail(ddp.BadMemory, nil)
			c.finishBatch(false)
			return false
		}
		o.askMSS = o.batch.size > o.mss/2
	}
	b := o.batch

	var err error
	if len(b.parts) > 0 {
		c.mu.Unlock()
		b.parts, err = o.socket.send(b.parts, wait)
		c.mu.Lock()
	}
	if err == nil && len(b.parts) > 0 {
		return true
	}
	written := b.written()
	c.ending.wrote(written, err == nil && c.qp.Finishing())
	if written > 0 {
		c.stopAborting()
	}
	if err != nil {
		c.onWriteError(err)
	}
	c.finishBatch(err == nil)
	return err == nil && c.qp.Pending()
}

func (c *conn) finishBatch(sent bool) {
	clear(c.out.batch.all[:])
	batches.Put(c.out.batch)
	c.out.batch = nil
	c.qp.Sent(sent)
}

func (c *conn) onWriteError(err error) {
	if errors.Is(err, syscall.EFAULT) {
		c.qp.Fail(ddp.BadMemory, nil)
	}
	if errors.Is(err, syscall.EFAULT) || errors.Is(err, os.ErrDeadlineExceeded) {
		// The connection has ended, and the socket is still good for its last segments.
		c.ending.tail, c.torn = c.out.batch.restOfFPDU()
		return
	}
	// What the peer sent before it went is still to be read.
	c.torn = err
	c.qp.Unbind()
	c.resumeReader()
}
