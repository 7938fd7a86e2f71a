package mux

import (
	"time"

	"github.com/wv/wv/cm/internal/linger"
	"github.com/wv/wv/internal/list"
)

// A connection that ends before the peer has confirmed its transfers lingers until the peer's end
// mark says what it has. That takes one round trip, since the peer's link receives whatever its
// application does. Giving up only ends the wait: the link still sends what it has.

// progressInterval keeps a busy link from going through its lingering connections often.
const progressInterval = 500 * time.Millisecond

// lingerer is a connection's place among those that linger.
type lingerer struct {
	linger.Entry
	member list.Node[conn] // in link.lingering
}

// lingerWhileUnsettled starts or stops the lingering of a closed connection. It needs c.Mu.
func (c *conn) lingerWhileUnsettled() {
	if c.QP.Unsettled() == (c.lingerer != nil) {
		return
	}
	l := c.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.lingerer == nil {
		c.lingerer = &lingerer{Entry: linger.Entry{Wake: c.wake}}
		l.lingering.PushBack(&c.lingerer.member, c)
		c.t.lingering.Add(&c.lingerer.Entry)
	} else {
		l.lingering.Remove(&c.lingerer.member)
		c.t.lingering.Remove(&c.lingerer.Entry)
		c.lingerer = nil
	}
}

func (c *conn) wake() {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if c.lingerer == nil {
		return
	}
	if reason := c.t.lingering.Err(&c.lingerer.Entry); reason != nil {
		c.QP.Abandon(reason)
		c.react()
	}
}

// noteProgress precedes a new acknowledgement. That is progress for each connection whose last
// segments the peer had not reached, and for a link that is closing.
func (l *link) noteProgress() {
	if l.closing != nil {
		l.t.closing.Progress(l.closing)
	}
	var lingering []*conn
	l.mu.Lock()
	if l.lingering.Len() > 0 && time.Since(l.progressed) >= progressInterval {
		lingering, l.progressed = l.lingering.Values(), time.Now()
	}
	l.mu.Unlock()
	for _, c := range lingering {
		c.Mu.Lock()
		if c.lingerer != nil && (!c.hungUp || c.lastMessage >= l.acked) {
			l.t.lingering.Progress(&c.lingerer.Entry)
		}
		c.Mu.Unlock()
	}
}
