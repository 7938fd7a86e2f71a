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
	ep.watchers.PushBack(&w.member, w)
	return w, ep.start(&w.packet, w)
}

// await returns a request for the connection's end, which is complete if that is due.
func (ep *Endpoint) await(op string) *irp.Request {
	switch {
	case ep.due(op):
		return ep.completed(ep.opError(op, ep.result(op)))
	case ep.watchers.Len() >= maxWatchers && (op == opNotify || op == opFlush):
		return ep.completed(ep.opError(op, fmt.Errorf("%w: %d such requests are pending", cm.ErrLimit, maxWatchers)))
	}
	_, req := ep.watch(op)
	return req
}

// due reports whether a watcher has nothing more to wait for.
func (ep *Endpoint) due(op string) bool {
	switch {
	case ep.state != Disconnected:
		return ep.gone
	case op == opFlush:
		return !ep.delivery.unsettled && ep.sends.requests.Load() == 0
	case op == opNotify:
		undecided := ep.delivery.peerLeft && ep.delivery.unsettled
		return !undecided && (ep.held.messages == 0 || ep.held.overdue)
	case op == opShutdown:
		return ep.held.messages == 0 && !ep.unclaimed
	}
	return true
}

// result is that of a watcher which is due.
func (ep *Endpoint) result(op string) error {
	switch {
	case ep.gone:
		return net.ErrClosed
	case op == opFlush:
		return ep.flushResult()
	case op != opNotify:
		return nil
	}
	return ep.outcome()
}

// outcome is how the connection has ended. The caller passes it on to the user.
func (ep *Endpoint) outcome() error {
	err := ep.cause
	if ep.held.messages > 0 {
		err = both(err, unreceived(ep.held.messages))
	}
	if ep.lost() {
		ep.delivery.untold = false
		err = both(err, ep.delivery.loss)
	}
	return err
}

// notifyWatchers follows every change that may make one due.
func (ep *Endpoint) notifyWatchers() {
	if ep.state != Disconnected && !ep.gone {
		return
	}
	if a := ep.attachment.Load(); a != nil {
		a.notify()
	}
	for range ep.watchers.Len() {
		w := ep.watchers.Front()
		if ep.due(w.op) {
			w.finish(ep.result(w.op))
		} else {
			ep.watchers.Remove(&w.member)
			ep.watchers.PushBack(&w.member, w)
		}
	}
}

func (w *watcher) finish(err error) {
	if w.member.Linked() {
		w.ep.watchers.Remove(&w.member)
		w.ep.complete(&w.packet, w.op, 0, err)
	}
}

func (w *watcher) Cancel(cause error) {
	w.ep.mu.Lock()
	defer w.ep.mu.Unlock()
	w.finish(cause)
}
