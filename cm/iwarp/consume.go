package iwarp

import (
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
)

// consume handles what has been read, until the queue pair declines a segment.
func (c *conn) consume() {
	c.stalled = false
	for len(c.in.data) > 0 {
		var n int
		switch {
		case c.partial.active():
			n = c.consumePartial()
		case c.Phase == soft.Open && !c.ending.garbled:
			n = c.consumeFPDU()
		case c.QP.Closed():
			n = len(c.in.data)
		case c.Phase == soft.Requested:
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
	frame, n, err := mpa.ParseFrame(c.in.data, c.Phase == soft.AwaitingReply)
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
		c.failCRC()
	case n == 0:
		return c.beginPartial()
	default:
		c.stalled = !c.deliver(segment)
	}
	if c.stalled {
		return 0
	}
	return n
}

func (c *conn) failCRC() {
	c.ending.garbled = true
	c.QP.Fail(soft.BadCRC)
}

// deliver reports whether the segment is taken.
func (c *conn) deliver(segment []byte) (taken bool) {
	first, open, answersReply := !c.heard, !c.QP.Closed(), c.holding
	c.heard, c.holding = true, false
	var s soft.Segment
	fault := c.in.stream.Decode(&s, segment)
	if s.Kind == soft.Terminate {
		s.Fault = ddp.Disambiguate(s.Fault, answersReply)
	}
	switch {
	case fault != soft.OK:
		c.QP.Fail(fault)
	case first && c.isRTRSend(&s):
		c.QP.Peer = soft.Stock
	default:
		if taken := c.QP.Deliver(&s); !taken {
			return false
		}
	}
	c.in.took(&s, len(s.Payload))
	c.in.bulk = c.in.bulk && !c.QP.Streams()
	if open && c.QP.Failed() {
		c.ending.terminate = ddp.Terminate(c.QP.Fault(), segment)
	}
	if s.Kind.IsLast() && !c.QP.PeerDone() {
		c.ending.owes = true // It waits for this side's last segments, which may be on their way already.
	}
	if c.QP.PeerEnded() && !c.ending.interrupted {
		c.ending.byPeer = true
	}
	return true
}
