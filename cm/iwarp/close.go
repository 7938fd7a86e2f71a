package iwarp

import (
	"errors"
	"io"
	"math"
	"os"
	"time"

	"github.com/wv/wv/internal/mpa"
)

// A drain gives up at drainLimit. If Close is waiting for it, or all is acknowledged, it
// gives up once the peer has shown no progress for drainStall.
const (
	drainStall    = 5 * time.Second
	drainLimit    = 30 * time.Second
	drainInterval = 50 * time.Millisecond
	maxLingering  = 256
	// A slow receiver shows TCP no progress while it works through what it has buffered,
	// so it sends an empty Write now and then. A flood of input is no such sign.
	maxSignOfLife = 1024
)

// ending is what decides how the socket is closed.
type ending struct {
	interrupted bool
	peerClosed  bool // the reader has met the end of the stream, or an error
	reset       bool // the peer needs nothing more from this side
	owes        bool // a completed transfer, Reject or Terminate has been written
	surplus     int  // the bytes written since the last of those
}

// wrote accounts for a batch, which has parts left if its write failed.
func (e *ending) wrote(b *batch, finishing bool) {
	if finishing && len(b.parts) == 0 {
		e.owes, e.surplus = true, 0
		return
	}
	e.surplus = min(e.surplus, math.MaxInt32/2) + b.size
	for _, part := range b.parts {
		e.surplus -= len(part)
	}
}

// hangUp closes the socket of an ended connection. It releases c.mu meanwhile.
//
// The side that ends the connection sends a FIN. The side that reads it answers with
// a reset, which leaves neither in TIME_WAIT: those would use up the ports.
func (c *conn) hangUp() {
	c.interrupt()
	c.awaitWriter()
	c.in.release()
	if c.listener != nil {
		c.listener.forget(c)
	}
	tcp, e, torn, established := c.tcp, c.ending, c.torn != nil, c.phase == open
	var terminate []byte
	if segment := c.qp.Terminate(); segment != nil && !torn {
		terminate = mpa.FPDU(segment, c.crc)
	}
	c.mu.Unlock()
	defer c.mu.Lock()

	if terminate != nil {
		_ = tcp.SetWriteDeadline(time.Now().Add(grace))
		if _, err := tcp.Write(terminate); err == nil {
			e.owes, e.surplus = true, 0
		}
	}
	if !e.reset && !e.peerClosed && (established || e.owes) {
		_ = tcp.CloseWrite() // Close would send only a reset if input is unread
		if e.owes {
			c.t.drain(tcp, e.surplus, established)
			capBackoff(tcp, 2*time.Minute) // the kernel drops a closed socket that reaches its cap
		}
	}
	// A FIN behind part of a message might never reach a peer that is pushing back.
	if e.reset || (e.peerClosed || torn) && (!e.owes || undelivered(tcp, e.surplus) == 0) {
		reset(tcp)
	} else {
		_ = tcp.Close()
	}
}

// drain discards input until the peer closes. Were the socket closed, one more byte from
// the peer would make the kernel drop all that it has not yet delivered.
//
// Once all is acknowledged, a reset can still cost a peer that is not Linux its unread
// data. So a connection that carried some stays on, unless too many are doing so.
func (t *transport) drain(tcp stream, surplus int, established bool) {
	t.draining.Add(1)
	defer t.draining.Add(-1)
	start := time.Now()
	progressed, least := start, math.MaxInt
	for time.Since(start) < drainLimit {
		_ = tcp.SetReadDeadline(time.Now().Add(drainInterval))
		heard, err := io.Copy(io.Discard, tcp)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		left, closing := undelivered(tcp, surplus), t.closing.Load()
		switch {
		case left == 0 && (!established || closing || t.draining.Load() > maxLingering):
			return
		case left < least, left > 0 && heard > 0 && heard <= maxSignOfLife:
			progressed, least = time.Now(), left
		case time.Since(progressed) >= drainStall && (closing || left == 0):
			return
		}
	}
}

func reset(tcp stream) {
	_ = tcp.SetLinger(0)
	_ = tcp.Close()
}
