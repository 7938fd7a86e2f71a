package rdmanet

import (
	"context"
	"io"
)

func (c *credited) Await(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.progress(true); !c.inbox.Ready() && ctx.Err() == nil; c.progress(true) {
		c.window.waited = true
		c.awaitFrame(ctx)
	}
}

func (c *credited) Resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ledger.full = false
	c.progress(true)
}

func (c *credited) onWatched(error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.progress(false)
}

// The methods below need c.mu.

// awaitFrame returns when the next has come, whoever takes it in. It releases c.mu meanwhile.
func (c *credited) awaitFrame(ctx context.Context) {
	next := c.receives.At(0).req
	c.mu.Unlock()
	defer c.mu.Lock()
	_ = next.Await(ctx) // the caller looks at both again
}

// progress takes in the frames that have come, and sends what that calls for. If it is patient,
// it stops when a Read has all that it can take. Afterwards a receive is posted, or c.err is set.
func (c *credited) progress(patient bool) {
	c.reapSends()
	for c.receives.Len() > 0 && complete(c.receives.At(0).req) && (!patient || !c.inbox.Sated()) {
		c.reapReceive()
	}
	if c.err == nil && (c.owesCredits() && c.ledger.mayGrant() || c.owesStart() && c.ledger.maySend()) {
		c.postEmpty(0)
	}
	if c.err == nil && c.receives.Len() == 0 {
		c.abort(badFrame("has spent the last credit, and granted none"))
	}
	if c.err == nil {
		c.watch()
	}
}

func (c *credited) owesCredits() bool { return c.receives.Len() <= c.window.low() }
func (c *credited) owesStart() bool   { return c.toldStop && !c.ledger.full }

// watch puts a callback on the first receive whose frame may call for an answer, or frees a large
// buffer that is no longer wanted.
func (c *credited) watch() {
	i := 0
	if !c.owesCredits() && !c.owesStart() && (c.window.large || c.largeReceives == 0) {
		i = c.receives.Len() - c.window.low() - 1
	}
	if c.watched < 0 || i < c.watched {
		c.watched = i
		c.receives.At(i).req.OnComplete(c.onWatched)
	}
}

func (c *credited) reapReceive() {
	r := c.receives.Pop()
	c.watched = max(c.watched-1, -1)
	if r.region != nil {
		c.largeReceives--
		c.startIdleTimer()
	}
	c.buffers.put(r.buffer) // Nothing takes it before its bytes are in the inbox.
	if err := r.req.Err(); err != nil {
		c.fail(cause(err))
		return
	}
	n := r.req.N()
	h, payload, err := c.ledger.receive(r.bytes[:n])
	if err != nil {
		c.abort(err)
		return
	}
	if h.flags&flagStarved != 0 {
		c.window.starved(n)
		c.inbox.SetLimit(c.window.unread())
	}
	if h.flags&flagStarved != 0 || n > smallFrame {
		c.busyIn = true
		c.startIdleTimer()
	}
	if full, _ := c.inbox.Put(payload); full && !c.ledger.full { // This memory is Go's.
		c.ledger.full, c.ledger.allowed = true, c.receives.Len()
	}
	if h.flags&flagEnd != 0 {
		c.inbox.End(io.EOF)
	}
}

// refill posts the receives that the window lacks, and returns a header that tells of them.
func (c *credited) refill() (h header) {
	for c.err == nil && c.receives.Len() < c.window.depth {
		buf := c.buffers.get(h.small == 0 && c.largeReceives < c.window.mostLarge())
		if buf.region != nil {
			h.large++
			c.largeReceives++
		} else {
			h.small++
		}
		c.postReceive(buf)
	}
	return h
}

func (c *credited) postReceive(buf buffer) {
	req := c.ep.Recv(buf.bytes)
	c.receives.Push(transfer{req, buf})
	c.check(req)
}
