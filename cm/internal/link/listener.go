package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/list"
)

const (
	// maxGreeting bounds the clients that have yet to say what they want. The oldest makes way for a new
	// one, so silent clients cannot keep a good one out.
	maxGreeting = 1024
	// firstRequestTime is how long a new link is safe from having to make way, and from IdleTimeout.
	firstRequestTime = 3 * time.Second
)

// listener admits links, and gives their requests to its sink.
type listener struct {
	t     *transport
	inner cm.Listener

	mu       sync.Mutex
	sink     cm.ListenSink // nil once destroyed
	greeting list.List[link]
	links    list.List[link] // that are admitted, oldest first
}

func (t *transport) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	ln := &listener{t: t, sink: sink}
	var err error
	ln.inner, err = t.Carrier.Listen(addr, ln)
	if err != nil {
		return nil, err
	}
	return ln, nil
}

func (ln *listener) Addr() net.Addr { return ln.inner.Addr() }

// Destroy retires the links, each of which ends with its last connection.
func (ln *listener) Destroy() {
	ln.inner.Destroy()
	ln.mu.Lock()
	ln.sink = nil
	for _, l := range ln.greeting.Values() {
		ln.dismiss(l)
	}
	links := ln.links.Values()
	ln.mu.Unlock()
	for _, l := range links {
		l.retire()
	}
}

// Take implements [Door].
func (ln *listener) Take(remote net.Addr, answer Answer) {
	t, l := ln.t, ln.t.newLink()
	ctx, cancel := context.WithTimeout(t.setUps, t.setUpLimit)
	l.listener, l.stopGreeting = ln, cancel
	ln.mu.Lock()
	ln.greeting.PushBack(&l.accepted, l)
	if ln.greeting.Len() > maxGreeting {
		ln.dismiss(ln.greeting.Front())
		soft.Drop(ln.sink, nil, errCrowded)
	}
	ln.mu.Unlock()

	t.mu.Lock()
	defer t.mu.Unlock()
	t.start(l, func() bool {
		defer cancel()
		wire, err := answer(ctx, func() error { return ln.admit(l) })
		switch {
		case wire != nil:
			l.begin(wire)
		case err == nil:
		case errors.Is(err, cm.ErrTLS) || !errors.Is(err, ErrPeerGone) && !errors.Is(err, context.Canceled):
			ln.Dropped(remote, err)
		}
		return wire != nil
	})
}

var errCrowded = fmt.Errorf("%w: a silent client had to make way", cm.ErrRefused)

// dismiss gives up on a client that is not admitted. It needs ln.mu.
func (ln *listener) dismiss(l *link) {
	ln.greeting.Remove(&l.accepted)
	l.stopGreeting()
	l.stopGreeting = nil
}

// admit gives l a place among the links, or says why not.
func (ln *listener) admit(l *link) error {
	ln.mu.Lock()
	var unused *link
	err := cmerr.ErrNoListener
	if l.stopGreeting != nil {
		unused, err = ln.makeRoom()
	}
	if err == nil {
		ln.greeting.Remove(&l.accepted)
		l.stopGreeting = nil
		ln.links.PushBack(&l.accepted, l)
	}
	ln.mu.Unlock()
	if unused != nil {
		unused.retire()
	}
	return err
}

// makeRoom fails unless there is room for one more link, for which it may pick an unused one to retire.
// A link needs a moment to close, and an outdated one keeps its connections while its client makes the
// next. So up to MaxLinks of those are not counted. It needs ln.mu.
func (ln *listener) makeRoom() (unused *link, err error) {
	limit, now := ln.t.MaxLinks, ln.t.now()
	if ln.links.Len() < limit {
		return nil, nil
	}
	if ln.links.Len()/2 < limit {
		staying := slices.DeleteFunc(ln.links.Values(), func(l *link) bool {
			return l.leaving.Load() || l.isOutdatedIn(RenewalTime) && !l.mayMakeWay(now)
		})
		if len(staying) < limit {
			return nil, nil
		}
		for _, l := range staying {
			if l.mayMakeWay(now) {
				l.leaving.Store(true)
				return l, nil
			}
		}
	}
	return nil, &FullError{Links: limit, Setting: ln.t.MaxLinksName}
}

// mayMakeWay needs no lock.
func (l *link) mayMakeWay(now time.Duration) bool {
	from := time.Duration(l.makesWayFrom.Load())
	return from != 0 && from <= now
}

// FullError says that a listener has no room for a further link. It matches [cm.ErrRefused].
type FullError struct {
	Links   int
	Setting string
}

// Reason is short enough for any transport's private data.
func (e *FullError) Reason() string {
	return fmt.Sprintf("it has %d, which is its Driver.%s", e.Links, e.Setting)
}

func (e *FullError) Error() string { return Declined(e.Reason()).Error() }
func (e *FullError) Unwrap() error { return cm.ErrRefused }

// Reason returns what to tell a client whose link cannot be set up.
func Reason(err error) string {
	if full, ok := errors.AsType[*FullError](err); ok {
		return full.Reason()
	}
	return err.Error()
}

// Declined returns the error of a client that has been told that reason, which may be a peer's bytes.
func Declined(reason string) error {
	return fmt.Errorf("%w: the listener cannot set up a link: %+.100q", cm.ErrRefused, reason)
}

// Plain implements [Door].
func (ln *listener) Plain(socket *net.TCPConn, first []byte) bool {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	return ln.sink != nil && ln.sink.Plain(socket, first)
}

// Dropped implements [Door].
func (ln *listener) Dropped(remote net.Addr, cause error) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	soft.Drop(ln.sink, remote, cause)
}

// Fail implements [Door].
func (ln *listener) Fail(err error) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.sink.Fail(err)
}

func (ln *listener) forget(l *link) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if l.stopGreeting != nil {
		ln.dismiss(l)
	} else {
		ln.links.Remove(&l.accepted)
	}
}

// offer gives c to the sink, unless its link is to take no more requests: the listener is destroyed, or the link is outdated.
func (ln *listener) offer(c *conn, data []byte) (taken, retires bool) {
	if c.link.isOutdated() {
		return false, true
	}
	ln.mu.Lock()
	defer ln.mu.Unlock()
	return c.Offer(ln.sink, c, data), ln.sink == nil
}
