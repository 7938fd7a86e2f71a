package mux

import (
	"sync/atomic"

	"github.com/wv/wv/cm/internal/soft"
)

// A link never stops receiving for one connection's sake, so each pushes back with credit of its
// own. Only Sends use it up, since all other bytes have a place to go. The receiver tops the
// credit up to its window when half is used, unless its queue pair is full. So it holds at most
// what fills that, and one window.
//
// A window grows when the sender says that it has run out, if the link can spare the memory. The
// receiver can't tell by itself, since its next credit may be on the way.
const (
	// narrow is where it starts, so that a million connections promise little memory.
	narrow = 32 << 10
	// wide takes as many early messages as iwarp does.
	wide = 256 << 10
	// widest keeps the link busy, and is only for a receiver that keeps up.
	widest = 1 << 20
)

var errOverrun = badInput("message, beyond its connection's credit")

// window is a connection's credit in both directions. It is guarded by conn.Mu.
type window struct {
	credit  int32         // what this side may send
	granted int32         // what the peer may send
	size    int32         // what that is topped up to
	full    bool          // the peer gets no more until half of the early messages are received
	spare   *atomic.Int64 // the link's, once the window has grown
}

// cost is the credit that a Send's segment takes. The header counts, so that empty messages
// are bounded too. It may overdraw the credit, and the payload may not.
func cost(s *soft.Segment) int32 { return int32(frameHeader + len(s.Payload)) }

// share is what a window of that size takes of Driver.MaxEarlyBytes.
func share(size int32) int64 {
	if size == narrow {
		return 0
	}
	return wide + int64(size)
}

// charge accounts for a Send's segment that is about to be delivered.
func (c *conn) charge(f *frame) error {
	if c.granted <= 0 || len(f.Payload) > int(c.granted) {
		return errOverrun
	}
	c.granted -= cost(&f.Segment)
	switch {
	case !f.starved:
	case c.size == narrow:
		c.grow(wide)
	case c.size == wide && !c.QP.Full() && (c.QP.Receiving() || c.QP.Streams()):
		c.grow(widest)
	}
	c.QP.LiftEarlyLimit() // the credit is the bound
	return nil
}

// grow is for the link's goroutine, so nobody else takes the spare memory meanwhile.
func (c *conn) grow(size int32) {
	if more := share(size) - share(c.size); c.link.spare.Load() >= more {
		c.size, c.full, c.spare, c.QP.MaxEarly = size, false, &c.link.spare, wide
		c.spare.Add(-more)
	}
}

func (c *conn) giveShareBack() {
	if c.spare != nil {
		c.spare.Add(share(c.size))
		c.spare = nil
	}
}

// creditDue reports whether the peer should get more.
func (c *conn) creditDue() bool {
	return c.granted <= c.size/2 && !c.QP.Closed() && (!c.full || c.QP.HalfEmpty())
}

func (c *conn) putCredit(m *message) {
	if !c.creditDue() {
		return
	}
	c.full = c.QP.Full()
	if !c.full {
		m.put(&frame{kind: kindCredit, number: c.number, Segment: soft.Segment{Offset: uint64(c.size - c.granted)}})
		c.granted = c.size
	}
}

func (c *conn) onCredit(n uint64) error {
	if c.Phase != soft.Open || n > uint64(widest-c.credit) {
		return badInput("credit")
	}
	c.credit += int32(n)
	return nil
}
