package mux

import (
	"bytes"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/cmerr"
)

// readDepth is how many Reads may be outstanding each way.
const readDepth = 128

// SendRequest implements [soft.Link].
func (c *conn) SendRequest(data []byte) error {
	c.owed, c.private = kindRequest, data
	c.startedLink = c.t.join(c)
	return nil
}

// SendAccept implements [soft.Link].
func (c *conn) SendAccept(data []byte) error {
	c.owed, c.private = kindAccept, data
	c.Opened(readDepth, readDepth, nil)
	c.react()
	return nil
}

// SendReject implements [soft.Link].
func (c *conn) SendReject(data []byte) error {
	c.owed, c.private = kindReject, data
	return nil
}

// SendRefusal implements [soft.Link].
func (c *conn) SendRefusal() error {
	c.owed = kindRefuse
	return nil
}

// admit numbers an outgoing connection whose turn has come, and reports whether it could.
func (l *link) admit(c *conn) bool {
	switch {
	case l.retired:
		c.retry(cmerr.ErrFull)
	case l.open >= l.maxConnections:
		c.End(fmt.Errorf("%w: %d connections to this listener are open, which is its Driver.MaxConnections", cm.ErrLimit, l.open))
		c.leave()
	default:
		l.last++
		l.remember(c)
		return true
	}
	return false
}

// retry moves a request that no listener has seen to another link, or ends it with the cause.
// The first link may be older than the Connect, and its listener gone or replaced since. The next
// is not, so one more try is enough.
func (c *conn) retry(cause error) {
	final := c.retried || c.startedLink && c.link.buffers == nil
	c.link.forget(c)
	if final || c.QP.Closed() {
		c.End(cause)
		return
	}
	c.retried, c.number, c.hungUp, c.owed = true, 0, false, kindRequest
	c.t.join(c)
}

func (c *conn) putHandshake(m *message) {
	if c.owed == 0 {
		return
	}
	m.put(&frame{kind: c.owed, number: c.number, port: c.port, Segment: soft.Segment{Payload: c.private}})
	if c.owed != kindRequest { // which may have to be sent again
		c.private = nil
	}
	if c.owed == kindReject || c.owed == kindRefuse {
		c.hangUp()
	}
	c.owed = 0
}

func (l *link) onRequest(f *frame) error {
	switch {
	case l.listener == nil || f.number != l.last+1:
		return badInput("request")
	case l.open/2 >= l.maxConnections:
		// The client keeps to the limit, but does not count those whose end this side has yet to answer.
		return badInput("request, beyond Driver.MaxConnections")
	}
	l.last++
	if l.retired {
		return nil
	}
	c := l.t.newConn(nil)
	c.Phase, c.port = soft.AwaitingRequest, f.port
	c.Mu.Lock()
	defer c.Mu.Unlock()
	l.remember(c)
	switch taken, destroyed := l.listener.offer(c, privateData(f)); {
	case destroyed:
		l.stopRequests(c.number - 1)
		l.forget(c)
	case !taken:
		c.owed = kindRefuse
		c.End(nil)
		c.react()
	}
	return nil
}

// privateData returns a copy, or nil if there is none.
func privateData(f *frame) []byte {
	if len(f.Payload) == 0 {
		return nil
	}
	return bytes.Clone(f.Payload)
}

func (c *conn) onAnswer(f *frame) error {
	if c.Phase != soft.AwaitingReply {
		return badInput("handshake")
	}
	c.private = nil
	switch {
	case f.kind == kindReject:
		c.End(&cm.RejectError{Data: privateData(f)})
		c.hangUp()
	case f.kind == kindRefuse:
		c.End(cmerr.ErrFull)
		c.hangUp()
	case !c.QP.Closed():
		c.Opened(readDepth, readDepth, privateData(f))
	}
	return nil
}

// stopRequests has the server drop every request after the one with that number, and say so.
func (l *link) stopRequests(number uint64) {
	if !l.retired {
		l.retired, l.retirement = true, &frame{kind: kindRetire, number: number}
		l.rouse()
	}
}

// onRetire moves the requests that the server has dropped.
func (l *link) onRetire(number uint64) error {
	if l.listener != nil || l.retired {
		return badInput("retirement")
	}
	l.retired = true
	l.retire()
	for _, c := range l.conns {
		c.Mu.Lock()
		if c.number > number && c.Phase == soft.AwaitingReply {
			c.retry(cmerr.ErrFull)
		}
		c.Mu.Unlock()
	}
	return nil
}
