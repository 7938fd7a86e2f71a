package stress

import (
	"bytes"
	"context"
	"errors"
	"net"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
)

// request is an issued request and what is expected of it.
type request struct {
	*irp.Request
	*transfer // nil unless it moves data
	buf       []byte
	behind    []transfer // for a receive, all that the peer issued before its message

	end     *end
	settled sync.Once
	result  error
}

func pending(err error) bool { return errors.Is(err, irp.ErrPending) }

// track checks req from now on.
func (e *end) track(req *request) *request {
	req.end = e
	e.round.counts.Requests.Add(1)
	e.mu.Lock()
	e.requests = append(e.requests, req)
	number := int64(len(e.requests))
	e.mu.Unlock()

	e.onComplete(req, func(err error) {
		req.settle(err)
		if err != nil || req.transfer == nil {
			return
		}
		queue := &e.calledBack[0]
		if req.kind == cm.OpRecv {
			queue = &e.calledBack[1]
		}
		if queue.Swap(number) > number {
			e.fail("a %v completed after a later transfer", req.kind)
		}
	})
	// A transfer that is refused leaves the connection up, and the peer waiting for it.
	if err := req.Err(); req.transfer != nil && err != nil && !pending(err) && !errors.Is(err, cm.ErrDisconnected) {
		e.ep.Free()
	}
	return req
}

// onComplete checks that f is called once, and never during another callback.
func (e *end) onComplete(req *request, f func(error)) {
	var called atomic.Bool
	e.round.running.Add(1)
	req.OnComplete(func(err error) {
		if called.Swap(true) {
			e.fail("a callback ran twice")
			return
		}
		defer e.round.running.Done()
		if e.inCallback.Swap(true) {
			e.fail("two callbacks overlapped")
		}
		defer e.inCallback.Store(false)
		runtime.Gosched() // gives another the chance to
		f(err)
	})
}

func (r *request) wait(ctx context.Context) error {
	err := r.Wait(ctx)
	r.settle(err)
	return err
}

// settle checks a result that a caller has been given. The first takes the buffer back.
func (r *request) settle(err error) {
	r.settled.Do(func() {
		r.result = err
		if _, named := errors.AsType[*net.OpError](err); err != nil && !named {
			r.end.fail("an error does not name its operation: %w", err)
		}
		if err == nil && r.transfer != nil {
			r.checkData()
		}
		poison(r.buf)
	})
	if err != r.result { //nolint:errorlint // the very same value
		r.end.fail("a request had two results: %w, and then %w", r.result, err)
	}
}

func (r *request) checkData() {
	e := r.end
	e.round.counts.Transfers.Add(1)
	e.round.counts.Bytes.Add(int64(r.N()))
	if r.N() != len(r.data) || !bytes.Equal(r.buf[:r.N()], r.data) {
		e.fail("wrong data in a %v of %d bytes, which reports %d", r.kind, len(r.data), r.N())
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, t := range r.behind {
		if t.kind == cm.OpWrite && !e.revoked && !bytes.HasPrefix(e.window[t.offset:], t.data) {
			e.fail("a write of %d bytes was not in place when a later send arrived", len(t.data))
		}
	}
}

func (e *end) checkGreeting(got []byte) {
	padding, ok := bytes.CutPrefix(got, e.peer.greeting)
	if e.host.Limits().PadsData {
		padding = bytes.Trim(padding, "\x00")
	}
	if !ok || len(padding) > 0 {
		e.fail("wrong private data: got %x, want %x", got, e.peer.greeting)
	}
}

// afterTeardown checks that teardown completes every request issued before it.
func (e *end) afterTeardown(name string, teardown func()) {
	e.mu.Lock()
	requests := e.requests
	e.mu.Unlock()
	teardown()
	for _, req := range requests {
		if err := req.Err(); pending(err) {
			e.fail("a request is pending after %s", name)
		} else {
			req.settle(err)
		}
	}
}

// undisturbed reports whether nothing untimely has been done to this end.
func (e *end) undisturbed() bool {
	return e.mishap.call == nothing && !e.host.closedEarly.Load() && !e.round.faulty
}

// audit runs when the providers are closed.
func (e *end) audit() {
	if e.revoked && !poisoned(e.window) {
		e.fail("a region was written after its Close")
	}
	for _, req := range e.requests {
		if req.settle(req.Err()); !poisoned(req.buf) {
			e.fail("the buffer of a %v was written after its completion", req.kind)
		}
	}
	if e.host == &e.round.client && e.connected() {
		e.round.counts.Connections.Add(1)
	}
	if e.undisturbed() {
		e.auditDelivery()
		if e.peer.undisturbed() {
			e.auditSuccess()
		}
	}
}

func (e *end) connected() bool { return e.handshake != nil && e.handshake.result == nil }

// auditDelivery checks that the peer's completed Sends arrived, however it went.
func (e *end) auditDelivery() {
	// Kernel iWARP devices abandon queued data, and so may a connection that is refused access.
	if e.host.Limits().MayLoseLastSends || e.peer.mishap.call == closeRegion {
		return
	}
	if sent, received := e.peer.succeeded(cm.OpSend), e.succeeded(cm.OpRecv); received < sent {
		e.fail("a lost message: %d sends completed, and %d arrived", sent, received)
	}
}

func (e *end) succeeded(kind cm.OpKind) (n int) {
	for _, req := range e.requests {
		if req.transfer != nil && req.kind == kind && req.result == nil {
			n++
		}
	}
	return n
}

// auditSuccess checks that a connection which nothing disturbed did all its work.
func (e *end) auditSuccess() {
	switch {
	case e.setUp != nil:
		e.fail("failed for no reason: %w", e.setUp)
	case e.handshake == nil:
	case e.host == &e.round.client && e.peer.ep == nil && e.round.unlistenedEarly():
	case e.peer.rejects:
		if rejected, ok := errors.AsType[*cm.RejectError](e.handshake.result); ok {
			e.checkGreeting(rejected.Data)
		} else {
			e.fail("a rejected connect gave: %w", e.handshake.result)
		}
	default:
		for _, req := range e.requests {
			if req.result != nil && (req.transfer != nil || req == e.handshake) {
				e.fail("failed for no reason: %w", req.result)
			}
		}
	}
}

func (r *round) unlistenedEarly() bool {
	for _, e := range r.actives {
		if e.mishap.call == closeListener || e.peer.mishap.call == closeListener {
			return true
		}
	}
	return false
}
