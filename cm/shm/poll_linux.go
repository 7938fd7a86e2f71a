package shm

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
)

// Poller implements [cm.ID]. While a connection is polled the peer sends no signalReady, so neither
// side's link has anything to do.
func (c *conn) Poller() cm.Poller {
	if c.t.NoSpin {
		return nil
	}
	return c
}

func (c *conn) Poll() (progress bool) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if c.Phase != soft.Open || c.QP.Closed() {
		return false
	}
	if !c.polled {
		c.setPolled(1)
	}
	// If the waiter is not after the next message, it may be after something behind that.
	progress = c.progress(true)
	if !progress && c.stalled {
		progress = c.progress(false)
	}
	c.Shut()
	return progress
}

func (c *conn) Rest() {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if c.polled && !c.QP.Closed() {
		c.setPolled(0)
		c.progress(false) // for all that came without a signal
		c.Shut()
	}
}

// setPolled tells the peer whether a waiter polls: 1 if so, and else 0.
func (c *conn) setPolled(polled uint32) {
	c.polled = polled != 0
	c.touch(func() { c.in.lane.polled.Store(polled) })
}
