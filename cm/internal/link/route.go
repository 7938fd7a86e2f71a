package link

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/hostport"
	"github.com/wv/wv/internal/list"
)

const (
	// attemptInterval is how long Connects wait for a link that is being set up, before a further attempt
	// starts beside it. So a request that the network has lost, or a server that hangs behind a balancer,
	// holds them up for only that long.
	attemptInterval = time.Second
	// A host name is looked up again by a Connect that comes refreshAge after the last time. From
	// staleAge on, Connects wait for the answer, but no longer than attemptInterval.
	refreshAge, staleAge = 2 * time.Second, 3500 * time.Millisecond
)

// route finds a link for the Connects of one key. It is guarded by transport.mu, which its methods need.
type route struct {
	t   *transport
	key Target

	link *link // that new connections join, or nil
	mute bool  // but not now, since it does not answer

	waiting  list.List[conn] // that have no link
	attempts map[int]context.CancelFunc
	started  int // numbers the attempts
	timer    *time.Timer

	name       string        // the host, if the link's address has come from the resolver
	lookedUp   time.Duration // when that was last asked
	stopLooker context.CancelFunc
}

// place is where a connection waits for a link. It is guarded by transport.mu.
type place struct {
	route *route
	node  list.Node[conn]
	after int // how many attempts had started before it came
}

// findLink gives an outgoing connection a link, or has it wait for one. It needs c.Mu, and no link's lock.
func (t *transport) findLink(c *conn) {
	for joined := false; !joined; {
		t.mu.Lock()
		r := t.pick(c.target())
		l := r.usableLink()
		if l == nil {
			r.add(c)
		}
		t.mu.Unlock()
		if l != nil && l.isOutdated() {
			l.retire()
		}
		joined = l == nil || l.join(c) // A link that declines has left its route.
	}
}

// reroute is findLink for a connection that leaves a link, whose lock is held.
func (t *transport) reroute(c *conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pick(c.target()).add(c)
}

// stopWaiting follows the end of a connection that has no link. It needs c.Mu.
func (t *transport) stopWaiting(c *conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := c.place; p != nil && p.route != nil {
		r := p.route
		r.remove(c)
		r.review()
	}
}

func (t *transport) route(key Target) *route {
	r := t.routes[key]
	if r == nil {
		r = &route{t: t, key: key, attempts: make(map[int]context.CancelFunc)}
		t.routes[key] = r
	}
	return r
}

// usableLink returns nil unless a connection may join the link now.
func (r *route) usableLink() *link {
	if r.link == nil || r.mute {
		return nil
	}
	if r.name == "" {
		return r.link
	}
	age := r.t.now() - r.lookedUp
	if age >= refreshAge && r.stopLooker == nil {
		r.lookUp()
	}
	if age >= staleAge {
		return nil
	}
	return r.link
}

func (r *route) add(c *conn) {
	c.place = &place{route: r, after: r.started}
	r.waiting.PushBack(&c.place.node, c)
	r.review()
}

func (r *route) remove(c *conn) {
	r.waiting.Remove(&c.place.node)
	c.place.route = nil
}

// review follows every change.
//
// A set-up that nobody waits for goes on until the timer fires. Otherwise callers whose deadlines are shorter than a
// set-up would never get a link, and each would leave a dead connection with a server that is stopped. It is
// given up then, so a silent listener holds nothing here for long.
func (r *route) review() {
	if r.waiting.Len() > 0 && r.usableLink() != nil {
		r.release(math.MaxInt, nil)
	}
	switch {
	case r.waiting.Len() == 0 && len(r.attempts) > 0 && (r.link == nil || r.mute):
	case r.waiting.Len() == 0:
		r.cancelAttempts()
		if r.timer != nil {
			r.timer.Stop()
			r.timer = nil
		}
		if r.link == nil && r.t.routes[r.key] == r {
			r.stopLookUp()
			delete(r.t.routes, r.key)
			r.t.forgetLanes(r.key)
		}
	case len(r.attempts) == 0 && (r.link == nil || r.mute):
		r.attempt()
	case r.timer == nil:
		r.setTimer()
	}
}

func (r *route) cancelAttempts() {
	for n, cancel := range r.attempts {
		cancel()
		delete(r.attempts, n)
	}
}

// close follows the end of all the transport's connections.
func (r *route) close() {
	r.stopLookUp()
	r.cancelAttempts()
	r.review()
}

// release ends the wait of the connections that came before that attempt had started. With a nil
// cause they look for the link again.
func (r *route) release(attempt int, cause error) {
	var conns []*conn
	for c := r.waiting.Front(); c != nil && c.place.after < attempt; c = r.waiting.Front() {
		r.remove(c)
		conns = append(conns, c)
	}
	r.t.running.Go(func() {
		for _, c := range conns {
			c.stopWaiting(cause)
		}
	})
}

func (r *route) setTimer() {
	if r.timer != nil {
		r.timer.Stop()
	}
	var timer *time.Timer
	timer = time.AfterFunc(attemptInterval*time.Duration(max(len(r.attempts), 1)), func() {
		r.t.mu.Lock()
		defer r.t.mu.Unlock()
		switch {
		case r.timer != timer:
		case r.link == nil || r.mute:
			r.t.avoid(r.key)
			if r.waiting.Len() == 0 || r.hasOtherLane() {
				r.release(math.MaxInt, nil)
				r.cancelAttempts()
				r.review()
			} else {
				r.attempt()
			}
		default: // The resolver is slow, so the link is as good as is known.
			r.timer, r.lookedUp = nil, r.t.now()
			r.review()
		}
	})
	r.timer = timer
}

// attempt starts to set up a link.
func (r *route) attempt() {
	t, l := r.t, r.t.newLink()
	ctx, cancel := context.WithTimeout(t.setUps, t.setUpLimit)
	r.started++
	number := r.started
	l.route, r.attempts[number] = r, cancel
	r.setTimer()
	t.start(l, func() bool {
		defer cancel()
		wire, err := t.Carrier.Dial(ctx, r.key)
		if err != nil {
			r.failed(number, err, ctx.Err() != nil)
			return false
		}
		l.begin(wire)
		if unwanted := r.succeeded(number, l); unwanted != nil {
			unwanted.retire()
		}
		return true
	})
}

// failed takes t.mu. The Connects that came later get an attempt of their own, since a listener may have
// come meanwhile. And each has its own timeout, so one that has run out here fails none.
func (r *route) failed(attempt int, err error, givenUp bool) {
	r.t.mu.Lock()
	defer r.t.mu.Unlock()
	delete(r.attempts, attempt)
	if errors.Is(err, cm.ErrDisconnected) {
		err = errUnsent
	}
	switch {
	case givenUp:
	case r.hasOtherLane():
		r.t.avoid(r.key)
		r.release(math.MaxInt, nil)
	default:
		r.release(attempt, err)
	}
	r.review()
}

var errUnsent = fmt.Errorf("%w: the link ended before the listener saw the request", cm.ErrRefused)

// succeeded takes t.mu, and returns the link that is to get no more connections, or nil.
func (r *route) succeeded(attempt int, l *link) (unwanted *link) {
	r.t.mu.Lock()
	defer r.t.mu.Unlock()
	if r.attempts[attempt] == nil {
		return l
	}
	delete(r.attempts, attempt)
	if !l.leaving.Load() {
		unwanted, r.link, r.mute = r.link, l, false
		r.t.setLanes(r.key, l.lanes)
		r.name, r.lookedUp = resolvedName(r.key.Addr, l.remote), r.t.now()
	} else {
		r.release(attempt, errUnsent)
	}
	r.review()
	return unwanted
}

// update tells the route that l takes no more connections, or else whether it answers. It takes t.mu.
func (r *route) update(l *link, leaving, mute bool) {
	r.t.mu.Lock()
	defer r.t.mu.Unlock()
	if r.link != l {
		return
	}
	r.mute = mute
	if leaving {
		r.link, r.mute = nil, false
	}
	r.review()
}

// resolvedName returns the host of to if that is a name, and the wire is on an IP network.
func resolvedName(to string, remote net.Addr) string {
	host, _, _ := hostport.Split(to)
	_, onIP := remote.(*net.TCPAddr)
	if _, err := netip.ParseAddr(host); err == nil || !onIP {
		return ""
	}
	return host
}

// lookUp retires the link if the name no longer has its address. A resolver that fails changes nothing.
func (r *route) lookUp() {
	t, l, name := r.t, r.link, r.name
	ctx, cancel := context.WithTimeout(t.setUps, t.setUpLimit)
	r.stopLooker = cancel
	t.running.Go(func() {
		defer cancel()
		ips, err := t.lookUp(ctx, name)
		remote := l.remote.(*net.TCPAddr).IP
		if err == nil && !slices.ContainsFunc(ips, func(ip netip.Addr) bool { return remote.Equal(ip.AsSlice()) }) {
			l.retire()
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		r.stopLooker, r.lookedUp = nil, t.now()
		r.review()
	})
}

func (r *route) stopLookUp() {
	if r.stopLooker != nil {
		r.stopLooker()
	}
}
