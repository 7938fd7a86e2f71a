package mux

import (
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/list"
)

// listener takes links from the transport underneath, and gives their requests to its sink.
type listener struct {
	t    *transport
	over cm.Listener

	mu        sync.Mutex
	sink      cm.ListenSink   // nil once destroyed
	links     list.List[link] // oldest first
	rejecting int             // further links, which are being told why they are not taken
}

// maxRejecting bounds those. Beyond it, a client is refused without a reason.
const maxRejecting = 128

func (t *transport) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	ln := &listener{t: t, sink: sink}
	var err error
	ln.over, err = t.over.Listen(addr, ln)
	if err != nil {
		return nil, err
	}
	return ln, nil
}

func (ln *listener) Addr() net.Addr { return ln.over.Addr() }

// Destroy retires the links, each of which ends with its last connection.
func (ln *listener) Destroy() {
	ln.over.Destroy()
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.sink = nil
	for _, l := range ln.links.Values() {
		l.retire()
	}
}

// Request implements [cm.ListenSink] for a new link. A sink may not call the transport, so even
// a rejection needs the link's goroutine.
func (ln *listener) Request(id cm.ID, request cm.Event) cm.Sink {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	rejection, cause := checkRequest(request.Data), errPlainClient
	if rejection == nil {
		rejection, cause = ln.makeRoom(), errNoRoom
	}
	if rejection != nil {
		soft.Drop(ln.sink, request.Remote, cause)
	}
	if rejection != nil && ln.rejecting == maxRejecting {
		return nil
	}
	l := ln.t.newLink()
	l.listener, l.id, l.rejection, l.remote = ln, id, rejection, request.Remote
	if rejection == nil {
		ln.links.PushBack(&l.accepted, l)
	} else {
		ln.rejecting++
	}
	ln.t.mu.Lock()
	defer ln.t.mu.Unlock()
	ln.t.start(l)
	return l
}

var errNoRoom = fmt.Errorf("%w: the listener has reached its Driver.MaxLinks", cm.ErrRefused)

// makeRoom returns the data with which to reject one more link, or nil if there is room for it.
// A link needs a moment to close, so up to MaxLinks of those are not counted.
func (ln *listener) makeRoom() (rejection []byte) {
	limit := ln.t.MaxLinks
	if ln.links.Len() < limit {
		return nil
	}
	if ln.links.Len()/2 < limit {
		staying := slices.DeleteFunc(ln.links.Values(), (*link).leaving)
		if len(staying) < limit {
			return nil
		}
		for _, l := range staying {
			if retired := l.retireIfUnused(); retired {
				return nil
			}
		}
	}
	return marshalHello(roleRefusal, fmt.Appendf(nil, "it has %d, which is its Driver.MaxLinks", limit))
}

// Fail implements [cm.ListenSink].
func (ln *listener) Fail(err error) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.sink.Fail(err)
}

func (ln *listener) forget(l *link) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.links.Remove(&l.accepted)
	if l.rejection != nil {
		ln.rejecting--
	}
}

// offer gives c to the sink, unless the listener is destroyed.
func (ln *listener) offer(c *conn, data []byte) (taken, destroyed bool) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	return c.Offer(ln.sink, c, data), ln.sink == nil
}
