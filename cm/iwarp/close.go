package iwarp

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/wv/wv/cm/internal/linger"
	"github.com/wv/wv/cm/internal/sock"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
)

// A connection ends in three steps, after its queue pair has closed:
//
//  1. Shut sends the last segments and a FIN, as far as that needs no waiting.
//  2. linger, on the reader, stays while either side needs something of the other.
//  3. hangUp closes the socket.
//
// The side that did not end the connection sends no FIN, and closes with a reset. That
// leaves neither in TIME_WAIT, which would use up the ports.
//
// While a wv peer's answer is awaited, the FIN is withheld. Many proxies close both directions at
// the first FIN, and would lose that answer.
//
// A crash must not look like that FIN. To a peer that knows that this side is wv, a FIN without
// an end mark shows it. For any other, the socket is abortive until it has sent its first mark, so
// that its closing resets the peer. Afterwards the kernel goes on delivering for a process that has exited.

// orphanBackoff is the kernel's own cap. It drops a socket without a process when that reaches its cap.
const orphanBackoff = 2 * time.Minute

// ending is the state of those steps.
type ending struct {
	interrupted, shut bool
	byPeer            bool // the peer or the network has ended the connection
	eof               bool // the reader has met the end of the stream
	dead              bool // nothing more can reach the peer
	garbled           bool // nothing more can be believed of the peer
	withholdsFIN      bool // until the peer has said what it has
	owes              bool // the peer waits for something that it has not acknowledged

	tail    []byte // is yet to be written, and then the FIN
	surplus int    // the bytes written since the last that completed a transfer

	terminate []byte // set if it quotes the peer's segment
	lingering *linger.Entry
}

// encode returns one of the last segments.
func (e *ending) encode(s *soft.Segment) []byte {
	switch {
	case s.Kind != soft.Terminate:
		b := make([]byte, ddp.HeadSize(s.Kind))
		new(ddp.Stream).Encode(b, s)
		return b
	case e.terminate != nil:
		return e.terminate
	}
	return ddp.Terminate(s.Fault, nil)
}

// wrote accounts for n bytes, which end with a completed transfer if finishing is set.
func (e *ending) wrote(n int, finishing bool) {
	if finishing {
		e.surplus = 0
	} else {
		e.surplus = min(e.surplus, math.MaxInt32/2) + n
	}
}

// interrupt ends every wait of the reader and the writer.
func (c *conn) interrupt() {
	if c.ending.interrupted {
		return
	}
	c.ending.interrupted = true
	if c.cancelDial != nil {
		c.cancelDial()
	}
	if c.writing || c.writer || c.tcp != nil && c.Phase == soft.AwaitingReply {
		_ = c.tcp.SetWriteDeadline(past)
	}
	c.rouseReader()
}

var past = time.Unix(1, 0)

func (c *conn) rouseReader() {
	if c.tcp != nil {
		_ = c.tcp.SetReadDeadline(past)
	}
	c.resumeReader()
}

// Shut is done by Disconnect itself, so that an exit straight after it is still an orderly
// end. It releases c.Mu while the writer, a read and the dial stop, which wait for no peer.
func (c *conn) Shut() {
	c.interrupt()
	for c.writing || c.writer || c.reading || c.dialing {
		c.idle.Wait()
	}
	e := &c.ending
	if e.shut {
		return
	}
	e.shut = true
	c.releasePort()
	if c.QP.Streams() && c.clock.keepAlive {
		sock.CapBackoff(c.tcp, orphanBackoff)
	}
	if e.dead || c.Phase != soft.Open && !e.owes {
		return
	}
	// The two ends of a peer-to-peer handshake are not both wv, and must keep its order.
	if c.Phase == soft.Open && c.writeErr == nil && (c.heard || !c.frame.PeerToPeer) && !e.eof {
		for segment := range c.QP.LastSegments {
			e.tail = append(e.tail, mpa.FPDU(e.encode(&segment), c.crc)...)
		}
		// If the peer's first FPDU met a closed socket, the reset could overtake the end mark.
		firstDue := !c.heard && (c.frame.Reply || c.out != nil)
		e.owes = c.QP.Failed() || c.QP.Peer == soft.Marking && c.QP.Received() || e.byPeer || firstDue
	}
	if c.QP.PeerDone() || e.byPeer && len(e.tail) == 0 {
		e.tail, e.owes = nil, false
		return
	}
	e.withholdsFIN = c.signed && c.QP.Unsettled()
	if len(e.tail) > 0 {
		if c.out != nil {
			_ = c.tcp.SetWriteDeadline(time.Time{})
		}
		n, err := writeNow(c.tcp, e.tail, !e.byPeer && !e.withholdsFIN)
		c.wroteTail(n, err)
	} else {
		c.wroteTail(0, nil)
	}
}

// wroteTail sends the FIN if that is all that is left.
func (c *conn) wroteTail(n int, err error) {
	e := &c.ending
	e.tail = e.tail[n:]
	e.wrote(n, false)
	switch {
	case err != nil:
		c.writeErr, e.tail = cmp.Or(c.writeErr, err), nil
	case len(e.tail) > 0:
		e.owes = true
	case !e.byPeer && !e.withholdsFIN:
		c.stopAborting()
		if err := c.tcp.CloseWrite(); err == nil { // Close would send only a reset if input is unread
			e.wrote(1, false)
		}
	}
}

func (c *conn) startAborting() {
	if c.graceful {
		c.graceful = false
		_ = c.tcp.SetLinger(0)
	}
}

func (c *conn) stopAborting() {
	if !c.graceful {
		c.graceful = true
		_ = c.tcp.SetLinger(-1)
	}
}

// hangUp is the reader's last act. It releases c.Mu meanwhile.
func (c *conn) hangUp() {
	c.Shut()
	if c.listener != nil {
		c.listener.forget(c)
	}
	c.rest()
	c.consume()
	e := &c.ending
	if c.mustLinger() {
		e.lingering = &linger.Entry{Wake: c.wake}
		c.t.Add(e.lingering)
		defer c.t.Remove(e.lingering)
		c.linger()
	}
	c.in.release()
	if e.lingering != nil && !e.dead {
		sock.CapBackoff(c.tcp, orphanBackoff)
	}
	// After Close, the kernel may yet deliver what is left.
	leave := e.lingering != nil && errors.Is(c.t.Err(e.lingering), linger.ErrClosed)
	if !leave && (e.dead || e.byPeer || c.QP.PeerEnded() || c.Phase == soft.AwaitingReply) {
		c.startAborting()
	}
	tcp := c.tcp
	c.Mu.Unlock()
	defer c.Mu.Lock()
	_ = tcp.Close()
}
