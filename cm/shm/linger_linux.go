package shm

import (
	"cmp"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/linger"
)

// A connection that hangs up before the peer has consumed its transfers lingers until the
// peer hangs up too, whose last records then say what it has. Giving up only ends the wait:
// what was sent stays in the peer's mapping, and the slab stays until the peer is done with it.
//
// All here but wake needs c.Mu.

func (c *conn) startLingering() {
	c.drain() // the peer may have said already that it dropped what it consumed
	c.confirmConsumed()
	if c.QP.Unsettled() {
		c.lingering = &linger.Entry{Wake: c.wake}
		c.t.Add(c.lingering)
	}
}

func (c *conn) wake() {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if c.lingering == nil {
		return
	}
	if reason := c.t.Err(c.lingering); reason != nil {
		c.settle(reason)
	}
}

// confirmConsumed relies on the peer's leaving a record that it refuses unconsumed.
func (c *conn) confirmConsumed() {
	if c.QP.Unsettled() && !c.link.isCorrupt() {
		c.touch(func() {
			if err := c.out.refresh(); err == nil && c.out.consumed >= c.out.lastData {
				c.QP.Confirm()
			}
		})
	}
}

// settle gives up what the peer does not have by now. A nil reason is its orderly end.
func (c *conn) settle(reason error) {
	c.confirmConsumed()
	c.QP.Abandon(cmp.Or(reason, cm.ErrDiscarded))
	if c.lingering != nil {
		c.t.Remove(c.lingering)
		c.lingering = nil
	}
}
