package mux

import (
	"net"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// listener takes links from the transport underneath, and gives their requests to its sink.
type listener struct {
	t    *transport
	over cm.Listener

	mu    sync.Mutex
	sink  cm.ListenSink   // nil once destroyed
	links list.List[link] // oldest first
}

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

// Request implements [cm.ListenSink] for a new link.
func (ln *listener) Request(id cm.ID, request cm.Event) cm.Sink {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if room := ln.makeRoom(); !room {
		return nil
	}
	l := ln.t.newLink()
	l.listener, l.id, l.peerData = ln, id, request.Data
	ln.links.PushBack(&l.accepted, l)
	ln.t.mu.Lock()
	defer ln.t.mu.Unlock()
	ln.t.start(l)
	return l
}

// makeRoom reports whether there is room for one more link. One that makes way needs a moment
// to close, so up to MaxLinks of those are not counted.
func (ln *listener) makeRoom() bool {
	if n := ln.links.Len(); n < ln.t.MaxLinks || n/2 >= ln.t.MaxLinks {
		return n < ln.t.MaxLinks
	}
	for _, l := range ln.links.Values() {
		if retired := l.retireIfUnused(); retired {
			return true
		}
	}
	return false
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
}

// offer gives c to the sink, unless the listener is destroyed.
func (ln *listener) offer(c *conn, data []byte) (taken, destroyed bool) {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	return c.Offer(ln.sink, c, data), ln.sink == nil
}
