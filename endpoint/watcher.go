package endpoint

import (
	"fmt"
	"net"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
	"github.com/wv/wv/irp"
)

const (
	opDisconnect = "disconnect"
	opNotify     = "notify disconnect"
	opFlush      = "flush"
	opShutdown   = "shutdown"
	maxWatchers  = 4096
)

// watcher is a request that the connection's end completes, at the latest. Cancelling it
// changes nothing else. All in this file but Cancel needs ep.mu.
type watcher struct {
	packet irp.Packet
	ep     *Endpoint
	op     string
	member list.Node[watcher]
	since  time.Duration // when a Flush was called
}

func (ep *Endpoint) watch(op string) (*watcher, *irp.Request) {
	w := &watcher{ep: ep, op: op}
	if op == opFlush {
		w.since = ep.provider.now()
	}
	ep.end.watchers.PushBack(&w.member, w)
	return w, ep.start(&w.packet, w)
}

// await returns a request for the connection's end, which is complete if that is due.
func (ep *Endpoint) await(op string) *irp.Request {
	switch {
	case ep.due(op):
		return ep.completed(ep.opError(op, ep.result(op)))
	case ep.end.watchers.Len() >= maxWatchers && (op == opNotify || op == opFlush):
		return ep.completed(ep.opError(op, fmt.Errorf("%w: %d such requests are pending", cm.ErrLimit, maxWatchers)))
	}
	_, req := ep.watch(op)
	return req
}

// due reports whether a watcher has nothing more to wait for.
func (ep *Endpoint) due(op string) bool {
	switch e := &ep.end; {
	case ep.state != Disconnected:
		return e.release == gone
	case op == opFlush:
		return e.delivery != unconfirmed && ep.pendingSends() == 0
	case op == opNotify:
		return e.decided()
	case op == opShutdown:
		return e.unreceived == 0 && ep.claim != unclaimed
	}
	return true
}

// result is that of a watcher which is due.
func (ep *Endpoint) result(op string) error {
	switch {
	case ep.end.release == gone:
		return net.ErrClosed
	case op == opFlush:
		return ep.end.flushResult()
	case op != opNotify:
		return nil
	}
	return ep.end.outcome()
}

// notifyWatchers follows every change that may make one due.
func (ep *Endpoint) notifyWatchers() {
	if ep.state != Disconnected && ep.end.release != gone {
		return
	}
	if a := ep.data.Load().pool(); a != nil {
		a.notify()
	}
	for range ep.end.watchers.Len() {
		w := ep.end.watchers.Front()
		if ep.due(w.op) {
			w.finish(ep.result(w.op))
		} else {
			ep.end.watchers.Remove(&w.member)
			ep.end.watchers.PushBack(&w.member, w)
		}
	}
}

func (w *watcher) finish(err error) {
	if w.member.Linked() {
		w.ep.end.watchers.Remove(&w.member)
		w.ep.complete(&w.packet, w.op, err)
	}
}

func (w *watcher) Cancel(cause error) {
	w.ep.mu.Lock()
	defer w.ep.mu.Unlock()
	if w.op == opFlush && w.member.Linked() {
		w.ep.end.abandoned++
	}
	w.finish(cause)
}
