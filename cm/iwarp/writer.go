package iwarp

import (
	"sync"
	"time"

	"github.com/wv/wv/internal/mpa"
	"github.com/wv/wv/internal/swqp"
)

// outbox is the sending state. It belongs to whoever has set conn.writing.
type outbox struct {
	socket socket
	batch  *batch // what is being written, or nil
	mss    int
	askMSS bool   // the last batch was large, and the MSS grows with the window
	loop   func() // conn.writeLoop, bound once so that starting it allocates nothing
}

// batch is whole FPDUs for one write.
type batch struct {
	parts [][]byte // what is left to write: pieces of buf and of transfers' buffers
	size  int
	all   [maxParts][]byte
	buf   [mpa.MaxSend]byte
}

const (
	// minBorrowed is the size from which a payload is written from where it is.
	minBorrowed = 4096
	maxParts    = 2*(mpa.MaxSend/minBorrowed) + 1
	framing     = mpa.LengthSize + mpa.CRCSize
)

var batches = sync.Pool{New: func() any { return new(batch) }}

// transmit writes one batch if the socket takes it at once, and leaves the rest to the
// writer goroutine. It releases c.mu meanwhile.
func (c *conn) transmit() {
	if c.phase != open || c.writing || c.torn != nil {
		return
	}
	if c.out == nil && !c.frame.Reply && c.qp.Receiving() && !c.qp.Pending() {
		c.qp.Nudge() // the responder may be holding a message until it hears from us
	}
	if !c.qp.Pending() {
		return
	}
	if c.holding {
		if !c.frame.PeerToPeer {
			c.tickBy(c.since.Add(grace))
		}
		return
	}
	if c.out == nil {
		c.out = &outbox{askMSS: true, loop: c.writeLoop}
		c.out.socket.init(c.tcp)
	}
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

func (c *conn) awaitWriter() {
	for c.writing {
		c.written.Wait()
	}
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
		o.batch.fill(&c.qp, o.mss, c.crc)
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
	c.ending.wrote(b, c.qp.Finishing())
	clear(b.all[:])
	batches.Put(b)
	o.batch = nil

	c.qp.Sent(err == nil)
	if err != nil {
		// What the peer sent before it went is still to be read.
		c.torn = err
		c.qp.Unbind()
		c.resumeReader()
	}
	return err == nil && c.qp.Pending()
}

// fill frames the queue pair's next segments so that no FPDU straddles two TCP
// segments (RFC 5044 section 5.1). Linux 6.1's siw misreads some that do.
func (b *batch) fill(qp *swqp.QP, mss int, withCRC bool) {
	b.parts, b.size = b.all[:0], 0
	buf, from := b.buf[:0], 0 // buf[from:] is not yet in parts
	for b.size == 0 || b.size%mss != 0 || b.size+mss <= mpa.MaxSend {
		room := (mss-b.size%mss)&^3 - framing
		if room < swqp.MinRoom {
			break
		}
		start := len(buf)
		n, borrowed := qp.Next(b.buf[start+mpa.LengthSize:][:room])
		if n == 0 {
			break
		}
		buf = buf[:start+mpa.LengthSize+n]
		if len(borrowed) < minBorrowed {
			buf, borrowed = append(buf, borrowed...), nil
		} else {
			b.parts = append(b.parts, buf[from:], borrowed)
			from = len(buf)
		}
		buf = mpa.Seal(buf, buf[start:], borrowed, withCRC)
		b.size += len(buf) - start + len(borrowed)
	}
	if from < len(buf) {
		b.parts = append(b.parts, buf[from:])
	}
}
