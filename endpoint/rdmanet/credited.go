package rdmanet

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/rdmanet/internal/inbox"
	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/irp"
)

// idleTime is how long a direction goes without large frames before it gives its buffers up.
const idleTime = time.Second

// credited is the protocol of a transport on which each message needs a receive: see the wire
// format. A call that waits takes in the frames itself. A callback does so only when the peer is
// running out of credits.
type credited struct {
	ep    *endpoint.Endpoint
	inbox *inbox.Inbox

	// mu is held while posting, which keeps the frames in order. It comes before the inbox's lock
	// and those of package endpoint, whose callbacks run with none held.
	mu      sync.Mutex
	ledger  ledger
	window  window
	buffers buffers
	err     error // why nothing more will arrive

	receives      fifo.Queue[transfer] // posted, oldest first
	largeReceives int
	watched       int  // the place in receives of the first with a callback, or -1
	toldStop      bool // the last frame had flagStop

	sends        fifo.Queue[transfer] // posted, oldest first
	posted, sent int64                // payload bytes given to Send, and those that succeeded
	lastData     *irp.Request         // the Send of the last of those posted
	sendErr      error

	idle            *time.Timer // nil while there is nothing to give up
	busyIn, busyOut bool        // since its last tick
}

type transfer struct {
	req *irp.Request
	buffer
}

// newCredited posts the first receives. The peer knows of those without being told.
func newCredited(p *endpoint.Provider, ep *endpoint.Endpoint, in *inbox.Inbox, window int) *credited {
	c := &credited{ep: ep, inbox: in, window: newWindow(window, p.Limits()), buffers: buffers{provider: p}, watched: -1}
	in.SetLimit(c.window.unread())
	c.ledger.grant(false, minDepth)
	c.mu.Lock()
	defer c.mu.Unlock()
	for range minDepth {
		c.postReceive(c.buffers.get(false))
	}
	c.progress(false)
	return c
}

func (c *credited) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(net.ErrClosed)
}

// The methods below need c.mu, apart from tick.

// fail records that nothing more will arrive, and lets go of the registered memory.
func (c *credited) fail(err error) {
	c.err = cmp.Or(c.err, err)
	c.inbox.End(c.err)
	for c.receives.Len() > 0 {
		c.buffers.put(c.receives.Pop().buffer)
	}
	for i := range c.sends.Len() {
		s := c.sends.At(i)
		c.buffers.put(s.buffer)
		s.region = nil
	}
	c.buffers.trim()
	if c.idle != nil {
		c.idle.Stop()
	}
}

// abort ends a connection that the transport still holds to be sound.
func (c *credited) abort(err error) {
	c.fail(err)
	c.ep.Disconnect()
}

// check ends the connection if a transfer could not even start, as for want of registered memory.
// The frames that have come are kept, since the peer counts them as delivered. Any other end is left
// to the receives.
func (c *credited) check(req *irp.Request) {
	if !complete(req) {
		return
	}
	err := req.Err()
	if err == nil || c.ep.State() == endpoint.Freed || errors.Is(err, cm.ErrDisconnected) {
		return
	}
	c.ep.Disconnect()
	for c.receives.Len() > 0 && c.receives.At(0).req.Err() == nil {
		c.reapReceive()
	}
	c.fail(fmt.Errorf("%w: %w", cm.ErrDisconnected, cause(err)))
}

func (c *credited) startIdleTimer() {
	if c.idle == nil && c.err == nil {
		c.idle = time.AfterFunc(idleTime, c.tick)
	}
}

// tick shrinks each direction that has been idle. A receive cannot be taken back, so the sender
// spends its large credits on empty frames.
func (c *credited) tick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.progress(false)
	if !c.busyIn {
		c.window.reset()
		c.inbox.SetLimit(c.window.unread())
		c.progress(false)
	}
	// The peer may answer the empty frames with large credits once more.
	busy := c.busyIn || c.busyOut || c.hasSurplus()
	for !c.busyOut && c.hasSurplus() && c.ledger.maySend() && c.err == nil {
		c.postEmpty(0)
	}
	if !c.busyIn && !c.busyOut {
		c.buffers.trim()
	}
	c.busyIn, c.busyOut, c.buffers.refused, c.idle = false, false, false, nil
	if busy {
		c.startIdleTimer()
	}
}

func (c *credited) hasSurplus() bool { return c.ledger.large > 0 || c.ledger.credits.Len() > minDepth }
