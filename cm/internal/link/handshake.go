package link

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/hostport"
)

// maxUnsaid is how many ends and refusals may wait for room in the wire, beyond the most connections that
// the link has had at once. A client that goes on asking then is not reading the answers.
const maxUnsaid = 1 << 16

// admission counts a link's connections.
type admission struct {
	open, mostOpen int    // those whose queue pairs are not closed
	last           uint32 // the number of the newest request
	awaiting       int    // how many wait for their answers
	joined         uint32 // how many connections the client has given it
}

// greeting is a connection's part of the handshake.
type greeting struct {
	private  []byte // the data of the frame that is owed, or of a request that may have to be made again
	bound    *binding
	port     uint16 // the client's, if it has one of its own
	owed     kind   // the frame that is yet to be put, or 0
	retried  bool
	awaiting bool // it counts among the sleepers of the link's source
	tooMany  bool // it is refused for MaxConnections
}

// SendRequest implements [soft.Link].
func (c *conn) SendRequest(data []byte) error {
	c.owed, c.private = kindRequest, data
	c.t.findLink(c)
	return nil
}

// SendAccept implements [soft.Link].
func (c *conn) SendAccept(data []byte) error {
	c.owed, c.private = kindAccept, data
	c.establish(nil)
	c.review()
	c.link.send()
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

func (c *conn) establish(data []byte) {
	if c.link.traits.Prompt {
		c.source.Store(&c.link.source)
	}
	c.Opened(readDepth, readDepth, data)
}

// join reports whether the link takes a new outgoing connection. It needs c's own lock, which it then
// exchanges for l.mu.
func (l *link) join(c *conn) bool {
	l.mu.Lock()
	if l.retiring || l.mute {
		l.tellRoute()
		l.mu.Unlock()
		return false
	}
	c.Mu.Exchange(&l.mu)
	l.adopt(c)
	l.joined++
	if l.joined == math.MaxUint32 {
		l.stopJoining()
	}
	// Nobody polls for the answer, so it must not wait for a waiter that has gone away.
	c.awaiting = true
	l.awaiting++
	l.source.Sleep(1)
	l.handBack()
	c.needControl()
	l.send()
	c.Mu.Retake(&l.mu) // It may have left for another link meanwhile.
	return true
}

func (l *link) adopt(c *conn) {
	c.link, c.QP.Account, c.QP.Copy = l, l.account, l.traits.Copy
	l.countOpen(1)
	l.mostOpen = max(l.mostOpen, l.open)
	l.becameUsed()
}

func (l *link) countOpen(delta int) {
	l.open += delta
	if l.lanes > 1 {
		l.load.Store(int32(l.open))
	}
}

// forget follows a connection's last business with the link.
func (l *link) forget(c *conn) {
	delete(l.conns, c.number)
	if l.recent == c {
		l.recent = nil
	}
	if l.unused() {
		l.lastBeatDue = true
		l.becameUnused(0)
	}
}

func (c *conn) stopAwaiting() {
	if c.awaiting {
		c.awaiting = false
		c.link.awaiting--
		c.link.source.Sleep(-1)
	}
}

// stopWaiting has a connection that had no link look for one again, or ends it with the cause. It takes c.Mu.
func (c *conn) stopWaiting(cause error) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	switch {
	case c.QP.Closed():
	case cause != nil:
		c.End(cause)
	default:
		c.Mu.Exchange(nil)
		c.t.findLink(c)
	}
}

// unsent returns the connections whose requests are yet to be put.
func (l *link) unsent() []*conn {
	return slices.DeleteFunc(l.control.Values(), func(c *conn) bool { return c.number != 0 })
}

// retry moves a request that no listener has seen to another link, or ends it with the cause.
// The first link may be older than the Connect, and its listener gone or replaced since. The next
// is not, so one more try is enough.
func (c *conn) retry(cause error) {
	if c.retried || c.QP.Closed() {
		c.end(cause)
	} else {
		c.retried = true
		c.leave()
	}
}

// leave has a connection whose request no listener has seen wait for another link.
func (c *conn) leave() {
	l := c.link
	c.stopAwaiting()
	l.control.Remove(&c.control)
	l.countOpen(-1)
	l.forget(c)
	c.link, c.number, c.lastFrame, c.owed = nil, 0, 0, kindRequest
	c.t.reroute(c)
}

// nextHandshake sets f to the frame that is owed.
func (c *conn) nextHandshake(f *frame) {
	l := c.link
	f.kind, f.Key, f.Payload = c.owed, uint32(c.port), c.private
	c.owed = 0
	switch f.kind {
	case kindRequest:
		l.last++
		c.number, l.conns[l.last] = l.last, c
		return
	case kindRefuse:
		f.Key = 0
		if c.tooMany {
			f.Key = uint32(c.t.MaxConnections)
		}
		fallthrough
	case kindReject:
		c.hangUp()
	}
	c.private = nil
}

func (l *link) onRequest(f *frame, data []byte) error {
	switch {
	case l.listener == nil || f.number != l.last+1 || f.number == 0 || f.Key > math.MaxUint16:
		return BadInput("request")
	case l.unsaid > l.mostOpen+maxUnsaid:
		return BadInput("request, without reading the answers to earlier ones")
	}
	l.last++
	if l.retired {
		return nil
	}
	c := l.t.newConn(nil)
	c.Mu.Share(&l.mu)
	c.Phase, c.number, c.port = soft.AwaitingRequest, f.number, uint16(f.Key)
	if c.port == 0 && l.t.OwnPorts {
		c.port = hostport.Ephemeral(uint(l.t.labels.Add(1)))
	}
	c.tooMany = l.open >= l.t.MaxConnections
	l.conns[c.number] = c
	l.adopt(c)
	var taken, retires bool
	if !c.tooMany {
		taken, retires = l.listener.offer(c, data)
	}
	switch {
	case retires:
		l.stopRequests(c.number - 1)
		c.end(nil)
	case !taken:
		c.owed = kindRefuse
		c.End(nil)
		c.review()
	}
	return nil
}

// privateData returns a copy of f's payload, or nil if there is none.
func (l *link) privateData(f *frame) ([]byte, error) {
	switch {
	case len(f.Payload) > l.t.PrivateData:
		return nil, BadInput("handshake")
	case len(f.Payload) == 0:
		return nil, nil
	}
	return bytes.Clone(f.Payload), nil
}

func (c *conn) onAnswer(f *frame) error {
	data, err := c.link.privateData(f)
	if err != nil || c.Phase != soft.AwaitingReply {
		return BadInput("handshake")
	}
	c.private = nil
	c.stopAwaiting()
	switch {
	case f.kind == kindReject:
		c.end(&cm.RejectError{Data: data})
	case f.kind == kindRefuse && f.Key != 0:
		c.end(fmt.Errorf("%w: %d connections to this listener are open, which is its Driver.MaxConnections", cm.ErrLimit, f.Key))
	case f.kind == kindRefuse:
		c.end(cmerr.ErrFull)
	case !c.QP.Closed():
		c.port = cmp.Or(c.port, uint16(f.Key))
		c.establish(data)
	default:
		c.Phase = soft.Open // It has given up, and discards what comes until its end is put.
	}
	return nil
}
