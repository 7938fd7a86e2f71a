package mux

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/linger"
	"github.com/wv/wv/internal/list"
	"github.com/wv/wv/internal/poll"
)

// link is one connection of the transport underneath, and the connections that it carries.
//
// One goroutine makes every call to that transport, and moves every frame. Others only put a
// connection in the ready list and rouse it. So a stuck device delays no caller, and what
// piles up while the goroutine is busy goes out in one message.
type link struct {
	t         *transport
	listener  *listener // nil on the client
	rejection []byte    // the listener's, if it does not take the link
	route     route     // the client's
	began     time.Time
	member    list.Node[link] // guarded by transport.mu
	accepted  list.Node[link] // guarded by listener.mu
	wake      chan struct{}
	timer     *time.Timer  // calls rouse
	spare     atomic.Int64 // what is left of MaxEarlyBytes

	// The goroutine's.
	id      cm.ID
	poller  cm.Poller // id, once the link is established; or nil
	spinner poll.Spinner
	*buffers
	maxConnections int
	conns          map[uint64]*conn
	open           int    // those of conns that have not hung up
	last           uint64 // the number of the newest request
	retired        bool   // the listener takes no more requests from this link
	retirement     *frame // is yet to tell the client so
	closing        *linger.Entry
	progressed     time.Time // when the lingering connections were last given more time

	mu            sync.Mutex
	ready         list.List[conn] // have frames to send; each gets its turn in order
	lingering     list.List[conn]
	events        [cm.EventEnded]bool // which have come
	peerData      []byte
	local, remote net.Addr  // constant once the link is established
	unusedSince   time.Time // zero while it has connections
	retiring      bool      // it gets no more connections, and ends with its last
	closed        bool      // the transport is closing
	cause         error     // why it must end now
}

// setUpTime is how long Connects join a link that is being set up. Later ones start their own,
// so that a request which the network has lost holds up only those of its time.
const setUpTime = 3 * time.Second

var errPeerGone = fmt.Errorf("%w: the peer has exited, or dropped the link", cm.ErrDisconnected)

func (t *transport) newLink() *link {
	l := &link{t: t, began: time.Now(), wake: make(chan struct{}, 1), conns: make(map[uint64]*conn)}
	l.spare.Store(t.MaxEarlyBytes)
	return l
}

// run is the link's life. It returns what went wrong with the release of its memory.
func (l *link) run() error {
	l.timer = time.AfterFunc(setUpTime, l.rouse)
	defer l.timer.Stop()
	setUp := l.dial
	if l.listener != nil {
		setUp = l.answer
	}
	cause := setUp()
	if cause == nil {
		l.t.established.Add(1)
		cause = fmt.Errorf("the link has ended: %w", l.serve())
	}
	if l.open > 0 && l.closing == nil {
		l.t.broken.Add(1)
	}
	l.fail(cause)
	l.endConnections(cause)
	return l.release()
}

// serve moves frames until the link ends, and returns why.
func (l *link) serve() error {
	l.poller = l.id.Poller()
	for {
		if err := l.receive(); err != nil {
			return err
		}
		l.transmit()
		if cause := l.sleep(); cause != nil {
			l.id.Disconnect(nil) // after which nothing more arrives
			return cmp.Or(l.receive(), cause)
		}
	}
}

func (l *link) endConnections(cause error) {
	for _, c := range l.conns {
		c.loseLink(l, cause)
	}
	for c := l.nextReady(); c != nil; c = l.nextReady() {
		c.loseLink(l, cause)
	}
}

// release leaves little behind, since endpoints and the transport underneath may still refer to l.
func (l *link) release() (err error) {
	if l.id != nil {
		l.id.Destroy()
	}
	if l.buffers != nil {
		err = l.memory.Close()
	}
	if l.closing != nil {
		l.t.closing.Remove(l.closing)
	}
	l.buffers, l.conns = nil, nil
	return err
}

// rouse ends the goroutine's sleep, or else its next one.
func (l *link) rouse() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// sleep returns when there may be something to do, or else why the link ends.
func (l *link) sleep() error {
	l.mu.Lock()
	l.review()
	cause := l.cause
	l.mu.Unlock()
	if cause == nil {
		l.poll()
		<-l.wake
	} else if errors.Is(cause, linger.ErrClosed) {
		l.t.hurryOver() // the peer has had its time
	}
	return cause
}

// poll makes the progress of the transport underneath, as any waiter would. Unless the goroutine
// is roused meanwhile, and so will be back at once, it leaves that transport resting.
func (l *link) poll() {
	if l.poller == nil {
		return
	}
	if roused := l.spinner.Spin(l.poller.Poll, func() bool { return len(l.wake) > 0 }, nil); !roused {
		l.poller.Rest()
	}
}

// join reports whether the link takes a new outgoing connection. It needs c.Mu.
func (l *link) join(c *conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	overdue := !l.events[cm.EventEstablished] && time.Since(l.began) >= setUpTime
	if overdue || l.retiring || l.cause != nil {
		return false
	}
	c.link = l
	l.enqueue(c)
	return true
}

// enqueue needs c.Mu and l.mu.
func (l *link) enqueue(c *conn) {
	c.queued = true
	l.ready.PushBack(&c.turn, c)
	l.rouse()
}

func (l *link) nextReady() *conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.ready.Front()
	if c != nil {
		l.ready.Remove(&c.turn)
	}
	return c
}

// fail ends the link. The first cause counts.
func (l *link) fail(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cause = cmp.Or(l.cause, cause)
	l.rouse()
}

// post fails the link if the transport underneath declines op.
func (l *link) post(op *cm.Op) {
	switch err := l.id.Post(op); {
	case err == nil:
	case err == cm.ErrDisconnected: //nolint:errorlint // a wrapped one has more to say
		l.fail(errPeerGone)
	case errors.Is(err, cm.ErrLimit): // from a connection's own Post, that would mean "try again"
		l.fail(fmt.Errorf("%w: the device declined a message: %s", cm.ErrDisconnected, err.Error()))
	default:
		l.fail(err)
	}
}
