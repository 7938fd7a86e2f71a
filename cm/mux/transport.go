package mux

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/linger"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/list"
)

// transport owns the links, and the transport under them. That is never called with one of
// these locks held, since its sinks take them.
//
// Lock order:
//
//	conn.Mu, or the locks of the transport underneath
//	  listener.mu
//	    transport.mu
//	      link.mu
//	        the lock of a lingering set
type transport struct {
	Driver
	soft.Domain
	soft.Pools
	over      cm.Transport
	overClose context.Context // for over's Close
	hurryOver context.CancelFunc
	chain     int            // how many messages go in one Post
	running   sync.WaitGroup // one goroutine for each link

	lingering linger.Set // connections that have ended, and wait for the peer to confirm
	closing   linger.Set // links that have only their last frames to send

	established, broken atomic.Int64 // see cm.Links

	mu     sync.Mutex
	links  list.List[link]
	routes map[route]*link // the outgoing links that new connections join
	err    error           // the first failure to release a link's memory
}

// route is what the connections of an outgoing link have in common.
type route struct {
	from string // the host given to Bind, or empty
	to   string // as the caller wrote it
}

func newTransport(d Driver, over cm.Transport, options cm.Options) *transport {
	t := &transport{Driver: d, over: over, routes: make(map[route]*link)}
	t.chain = min(max(over.Limits().MaxChain, 1), maxChain)
	t.lingering.Limit, t.closing.Limit = options.MaxLingering, math.MaxInt
	t.overClose, t.hurryOver = context.WithCancel(context.Background())
	return t
}

func (t *transport) Limits() cm.Limits {
	over := t.over.Limits()
	return soft.Limits(cm.Limits{
		Network:               "mux+" + over.Network,
		ConnectData:           maxPrivateData,
		AcceptData:            maxPrivateData,
		RejectData:            maxPrivateData,
		EarlyMessages:         true,
		CompletesEarly:        true,
		CloseAwaitsHandshakes: over.CloseAwaitsHandshakes,
	})
}

func (t *transport) NewID(sink cm.Sink) (cm.ID, error) { return t.newConn(sink), nil }

// Close lets each link send its last frames, and hear what the peer has received. The transport
// underneath gets what is left of the time.
func (t *transport) Close(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() {
		t.lingering.Hurry()
		t.closing.Hurry()
		t.hurryOver()
	})
	defer stop()
	limit := time.AfterFunc(linger.CloseLimit, t.hurryOver)
	defer limit.Stop()
	t.lingering.Close()
	t.closing.Close()
	t.mu.Lock()
	for _, l := range t.links.Values() {
		l.close()
	}
	t.mu.Unlock()
	t.running.Wait()
	return errors.Join(t.err, t.over.Close(t.overClose))
}

// join gives c a place on the link of its route, and reports whether it had to start one. It
// needs c.Mu.
func (t *transport) join(c *conn) (started bool) {
	r := c.route()
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.routes[r]; l != nil {
		if joined := l.join(c); joined {
			return false
		}
	}
	l := t.newLink()
	l.route = r
	t.routes[r] = l
	l.join(c)
	t.start(l)
	return true
}

// prefer gives the route to a link that is set up. Otherwise, where every set-up is overdue, each
// link would be replaced before it was ready.
func (t *transport) prefer(l *link) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.routes[l.route] = l
}

// start runs l's goroutine. It needs t.mu.
func (t *transport) start(l *link) {
	t.links.PushBack(&l.member, l)
	t.running.Go(func() {
		err := l.run()
		if l.listener != nil {
			l.listener.forget(l)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.links.Remove(&l.member)
		if t.routes[l.route] == l {
			delete(t.routes, l.route)
		}
		t.err = cmp.Or(t.err, err)
	})
}
