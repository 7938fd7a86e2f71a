package mux

import (
	"sync/atomic"

	"github.com/wv/wv/cm/internal/soft"
)

// A link never stops receiving for one connection's sake, so each pushes back with credit of its
// own. Only Sends use it up, since all other bytes have a place to go. The receiver tops the
// credit up to its window when half is used, unless it holds a window's worth of early messages.
// So it never holds more than two.
//
// A window starts narrow, so that a million connections promise little memory. It becomes wide
// when the sender has used all of it, if the link can spare that.
const (
	narrow = 32 << 10
	wide   = 256 << 10
)

var errOverrun = badInput("message, beyond its connection's credit")

// window is a connection's credit in both directions. It is guarded by conn.Mu.
type window struct {
	credit  int32         // what this side may send
	granted int32         // what the peer may send
	full    bool          // the peer gets no more until half of the early messages are received
	lender  *atomic.Int64 // the link's spare memory, if the window is wide
}

// cost is the credit that a Send's segment takes. The header counts, so that empty messages
// are bounded too. It may overdraw the credit, and the payload may not.
func cost(s *soft.Segment) int32 { return int32(frameHeader + len(s.Payload)) }

// charge accounts for a Send's segment that is about to be delivered.
func (c *conn) charge(s *soft.Segment) error {
	if c.granted <= 0 || len(s.Payload) > int(c.granted) {
		return errOverrun
	}
	c.granted -= cost(s)
	if c.granted <= 0 && c.lender == nil && c.link.spare.Load() >= 2*wide {
		c.lender, c.full, c.QP.MaxEarly = &c.link.spare, false, wide
		c.lender.Add(-2 * wide)
	}
	c.QP.Unbind() // the credit is the bound
	return nil
}

func (c *conn) giveWindowBack() {
	if c.lender != nil {
		c.lender.Add(2 * wide)
		c.lender = nil
	}
}

// creditDue reports whether the peer should get more.
func (c *conn) creditDue() bool {
	return c.granted <= c.QP.MaxEarly/2 && !c.QP.Closed() && (!c.full || c.QP.HalfEmpty())
}

func (c *conn) putCredit(m *message) {
	if !c.creditDue() {
		return
	}
	c.full = c.QP.Full()
	if !c.full {
		m.put(&frame{kind: kindCredit, number: c.number, Segment: soft.Segment{Offset: uint64(c.QP.MaxEarly - c.granted)}})
		c.granted = c.QP.MaxEarly
	}
}

func (c *conn) onCredit(n uint64) error {
	if n > uint64(wide-c.credit) {
		return badInput("credit")
	}
	c.credit += int32(n)
	return nil
}
