package endpoint

import (
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
	"github.com/wv/wv/irp"
)

// Disconnect ends the connection or handshake in order, without waiting for the
// peer. Completed Sends still reach it, and pending requests fail with
// [cm.ErrDisconnected]. If the connection has ended already, the request succeeds.
// The endpoint still needs Free.
func (ep *Endpoint) Disconnect() *irp.Request {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	switch {
	case ep.hangUp(onDisconnect, nil, cm.ErrDisconnected):
	case ep.state == Disconnecting:
		return ep.watch(opDisconnect)
	case ep.state != Disconnected:
		return ep.completed(ep.opError(opDisconnect, ep.refusal()))
	}
	return ep.completed(nil)
}

// NotifyDisconnect returns a request that completes when the connection or its
// handshake has ended: with nil if either side ended it in order, and otherwise
// with the cause. Messages that had arrived are received first, provided that the
// caller posts a receive at least every 2 seconds, or every 500 ms after a failure.
// Cancelling the request changes nothing else.
func (ep *Endpoint) NotifyDisconnect() *irp.Request {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	switch {
	case ep.state == Disconnected:
		return ep.completed(ep.opError(opNotify, ep.cause))
	case !ep.live():
		return ep.completed(ep.opError(opNotify, ep.refusal()))
	case ep.watchers.Len() >= maxWatchers:
		return ep.completed(ep.opError(opNotify, fmt.Errorf("%w: %d such requests are pending", cm.ErrLimit, maxWatchers)))
	}
	return ep.watch(opNotify)
}

// live reports whether there is a connection or handshake. It needs ep.mu.
func (ep *Endpoint) live() bool {
	return ep.state != Idle && ep.state != Disconnected && ep.state != Freed
}

// busy reports whether Shutdown waits for the endpoint. It needs ep.mu.
func (ep *Endpoint) busy() bool { return ep.live() || ep.state == Disconnected && ep.held > 0 }

// hangUp ends the connection for the given cause, and reports whether the table allowed
// that. A pending Connect or Accept gets result. It needs ep.mu, and releases it meanwhile.
func (ep *Endpoint) hangUp(in input, cause, result error) bool {
	if !ep.move(in) {
		return false
	}
	ep.cause = cause
	ep.finishHandshake(result)
	ep.disconnect()
	return true
}

// disconnect calls the device on this goroutine, so that it needs no idle worker.
// It needs ep.mu, and releases it meanwhile.
func (ep *Endpoint) disconnect() {
	ep.enter()
	ep.id.Disconnect()
	ep.leave()
	ep.ended(nil)
}

// ended is the one way into Disconnected. It needs ep.mu.
func (ep *Endpoint) ended(err error) {
	if transitions[ep.state][onEnded] == 0 {
		return
	}
	if ep.state != Disconnecting && (err != nil || ep.state != Connected) {
		ep.cause = disconnected(err)
	}
	if ep.state == Requested || ep.state == Connected && err != nil {
		ep.provider.totals.add(func(t *Totals) { t.Failures.count(err) })
	}
	ep.move(onEnded)
	ep.finishHandshake(ep.handshake.failure(err))
	ep.notifyWatchers(ep.cause)
}

const (
	opDisconnect = "disconnect"
	opNotify     = "notify disconnect"
	opShutdown   = "shutdown"
	maxWatchers  = 4096
)

// watcher is a request that waits for the connection's end.
type watcher struct {
	packet irp.Packet
	ep     *Endpoint
	op     string
	member list.Node[watcher]
}

func (ep *Endpoint) watch(op string) *irp.Request {
	w := &watcher{ep: ep, op: op}
	ep.watchers.PushBack(&w.member, w)
	return ep.start(&w.packet, w)
}

func (ep *Endpoint) notifyWatchers(cause error) {
	for range ep.watchers.Len() {
		switch w := ep.watchers.Front(); {
		case w.op == opShutdown && ep.busy():
			ep.watchers.Remove(&w.member)
			ep.watchers.PushBack(&w.member, w)
		case w.op == opDisconnect && ep.state == Disconnected:
			w.finish(nil)
		default:
			w.finish(cause)
		}
	}
}

func (w *watcher) finish(err error) {
	if w.ep.watchers.Remove(&w.member) {
		w.ep.complete(&w.packet, w.op, 0, err)
	}
}

func (w *watcher) Cancel(cause error) {
	w.ep.mu.Lock()
	defer w.ep.mu.Unlock()
	w.finish(cause)
}
