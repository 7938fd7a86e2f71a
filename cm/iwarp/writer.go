package iwarp

import (
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/internal/guard"
)

// maxCallerBatches bounds what a caller writes before it leaves the rest to the writer.
const maxCallerBatches = 6

// outbox is the sending state. Apart from burst, it belongs to whoever has set conn.writing.
type outbox struct {
	socket socket
	stream ddp.Stream
	askMSS bool // the last batch was large, and the MSS grows with the window
	mss    int
	batch  *batch // what is being written, or nil
	loop   func() // conn.writeLoop, bound once so that starting it allocates nothing
	burst  burst
}

// transmit writes what the socket takes at once, and leaves the rest to the writer goroutine.
// It releases c.Mu meanwhile.
func (c *conn) transmit() {
	if c.Phase != soft.Open || c.writing || c.writeErr != nil {
		return
	}
	if c.out == nil && c.introduces() {
		c.QP.QueueStatus()
	}
	if !c.QP.Pending() || c.holding {
		return
	}
	if c.out == nil {
		c.out = &outbox{askMSS: true, loop: c.writeLoop}
		c.out.socket.init(c.tcp)
	}
	if more := c.write(false); more {
		c.startWriter()
	}
}

// introduces reports whether it is time for a first mark, from which a peer that has not signed
// the handshake can tell that this side is wv.
func (c *conn) introduces() bool {
	switch {
	case c.signed:
		return false
	case c.QP.Streams():
		return c.QP.Pending() && c.QP.Peer != soft.Stock
	case c.QP.Peer != soft.Unknown:
		return c.QP.Peer == soft.Marking
	case c.frame.Reply:
		return c.QP.Pending() && !c.holding
	}
	// The responder may be holding a transfer until it hears from this side.
	return c.QP.Pending() || c.QP.Receiving() || c.QP.Exposed()
}

func (c *conn) startWriter() {
	if !c.writer {
		c.writer = true
		go c.out.loop()
	}
}

func (c *conn) writeLoop() {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if !c.writing && (c.out.batch != nil || c.writeErr == nil && c.QP.Pending()) {
		c.write(true)
	}
	c.writer = false
	c.idle.Broadcast()
	c.react()
}

// write reports whether there is more to write. It releases c.Mu meanwhile.
func (c *conn) write(wait bool) (more bool) {
	c.QP.QueueStatusIfChanged()
	if !c.clock.watching {
		c.clock.watching = true
		c.tickBy(time.Now().Add(watchInterval))
	}
	c.writing = true
	for n := 1; ; n++ {
		more = c.writeBatch(wait)
		if !more || !wait && (c.out.batch != nil || n == maxCallerBatches) {
			break
		}
	}
	c.writing = false
	c.idle.Broadcast()
	return more
}

// segmentSize returns the MSS with which to align FPDUs. A wv peer needs no alignment, and is
// much faster with the longest FPDUs.
func (c *conn) segmentSize() int {
	if c.QP.Peer == soft.Marking || c.QP.Streams() {
		return 0
	}
	o := c.out
	if o.askMSS {
		o.mss = min(max(o.socket.mss(), 128), mpa.MaxReceive)
	}
	return o.mss
}

// writeBatch writes the current batch, or else a new one, and reports whether there
// is more to write. It releases c.Mu meanwhile.
func (c *conn) writeBatch(wait bool) (more bool) {
	o := c.out
	if o.batch == nil {
		mss := c.segmentSize()
		o.burst.adapt()
		o.batch = batches.Get().(*batch)
		if err := guard.Do(func() { o.batch.fill(&c.QP, &o.stream, mss, c.minBorrowed(), c.crc) }); err != nil {
			c.QP.Fail(soft.BadMemory)
			c.finishBatch(false)
			return false
		}
		o.batch.corked = c.Corked && !c.QP.Pending()
		o.askMSS = o.batch.size > o.mss/2
	}
	b := o.batch

	var err error
	if len(b.parts) > 0 {
		c.Mu.Unlock()
		err = o.socket.send(b, wait)
		c.Mu.Lock()
	}
	if err == nil && len(b.parts) > 0 {
		return true
	}
	written := b.written()
	c.ending.wrote(written, err == nil && c.QP.Finishing())
	if written > 0 {
		c.stopAborting()
	}
	if err != nil {
		c.onWriteError(err)
	}
	c.finishBatch(err == nil)
	return err == nil && c.QP.Pending()
}

func (c *conn) finishBatch(sent bool) {
	c.out.batch.release()
	c.out.batch = nil
	c.QP.Sent(sent)
}

func (c *conn) onWriteError(err error) {
	if errors.Is(err, syscall.EFAULT) {
		c.QP.Fail(soft.BadMemory)
	}
	if errors.Is(err, syscall.EFAULT) || errors.Is(err, os.ErrDeadlineExceeded) {
		// The connection has ended, and the socket is still good for its last segments.
		c.ending.tail, c.writeErr = c.out.batch.restOfFPDU()
		return
	}
	// What the peer sent before it went is still to be read.
	c.writeErr = err
	c.QP.LiftEarlyLimit()
	c.resumeReader()
}
