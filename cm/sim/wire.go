package sim

import (
	"bytes"
	"errors"
	"math"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/internal/guard"
)

const (
	segmentSize = 32 << 10
	readDepth   = 16
	// A direction that lags holds this many segments, for up to this long.
	maxInFlight = 64
	maxLag      = 200 * time.Microsecond
)

// lag is what one end has sent and its peer has not been given. It is like a socket's
// buffer: the Sends and Writes in it have succeeded.
type lag struct {
	segments fifo.Queue[soft.Segment]
	timer    *time.Timer
}

func (c *id) Post(op *cm.Op) error {
	injected := c.device.begin(Post)
	c.device.fabric.mu.Lock()
	defer c.device.fabric.mu.Unlock()
	if err := c.trap(Post); err != nil {
		return err
	}
	if injected != nil {
		if !errors.Is(injected, cm.ErrLimit) {
			c.sever(injected, errKilled)
		}
		return injected
	}
	if err := c.qp.Post(op); err != nil {
		return err
	}
	c.pump()
	return nil
}

// WithQP implements [soft.QPOwner]. No message ever waits for a receive here.
func (c *id) WithQP(f func(*soft.QP)) {
	c.device.fabric.mu.Lock()
	defer c.device.fabric.mu.Unlock()
	f(&c.qp)
}

// pump moves all that either end has to send, as far as there is room.
func (c *id) pump() {
	peer := c.peer
	pending := func() bool { return c.peer != nil && (c.canSend() || peer.canSend()) }
	if !pending() || c.stalled || peer.stalled {
		return
	}
	for _, end := range [...]*id{c, peer} {
		if f := end.device.strike(kind{action: stall}, nil); f != nil {
			c.stalled = true
			f.postpone(func() {
				c.stalled = false
				c.pump()
			})
			return
		}
	}
	c.deliver(true) // no transfer succeeds before EventEstablished
	peer.deliver(true)
	for pending() {
		c.carry(peer)
		peer.carry(c)
	}
}

func (c *id) canSend() bool {
	return c.qp.Pending() && (c.lag == nil || c.lag.segments.Len() < maxInFlight)
}

// carry sends one segment from c to peer. Unless it lags, a transfer succeeds only once
// the peer has taken it, as on InfiniBand.
func (c *id) carry(peer *id) {
	if !c.canSend() {
		return
	}
	f := c.device.fabric
	if f.segment == nil {
		f.segment = make([]byte, segmentSize)
	}
	var segment soft.Segment
	err := guard.Do(func() { c.qp.Next(&segment, f.segment, math.MaxInt) })
	switch {
	case err != nil:
		c.qp.Fail(soft.BadMemory)
	case c.qp.Closed(): // a region was closed while c answered a Read of it
	case c.lags():
		segment.Payload = bytes.Clone(segment.Payload)
		c.lag.segments.Push(segment)
	default:
		peer.qp.Deliver(&segment)
	}
	c.qp.Sent(!c.qp.Closed() && !peer.qp.Closed())
	c.partIfFailed()
}

// lags reports whether the next segment is held back, and if so sees to its arrival.
func (c *id) lags() bool {
	f := c.device.fabric
	if c.lag == nil && f.toss() {
		l := new(lag)
		c.lag = l
		l.timer = time.AfterFunc(time.Duration(1+f.random.Int64N(int64(maxLag))), func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			if c.lag == l {
				c.land()
				c.partIfFailed()
				c.pump()
			}
		})
	}
	return c.lag != nil
}

// land gives the peer all that is in flight before it answers any of it. So a Write can
// overtake a Read.
func (c *id) land() {
	for l := c.dropLag(); l != nil && l.segments.Len() > 0; {
		segment := l.segments.Pop()
		c.peer.qp.Deliver(&segment)
	}
}

func (c *id) dropLag() *lag {
	l := c.lag
	if l != nil {
		l.timer.Stop()
		c.lag = nil
	}
	return l
}

func (c *id) partIfFailed() {
	switch {
	case c.peer == nil:
	case c.qp.Closed():
		c.part()
	case c.peer.qp.Closed():
		c.peer.part()
	}
}

// part ends an established connection whose queue pair c has closed. Each end gets what
// the other had in flight, and then its last segments.
func (c *id) part() {
	peer := c.peer
	for _, end := range [...]*id{c, peer} {
		end.land()
		for segment := range end.qp.LastSegments {
			end.peer.qp.Deliver(&segment)
		}
	}
	c.peer, peer.peer = nil, nil
}
