package stress

import (
	"bytes"
	"context"
	"errors"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
)

// request is an issued request and what is expected of it.
type request struct {
	*irp.Request
	*transfer // nil unless it moves data or is a Flush
	buf       []byte
	// behind is, for a receive, what the peer issued between the last message and this one.
	// For a Flush it is all that this end issued before.
	behind []transfer
	// A receive is for the Send sent, and is told about it.
	sent *transfer
	told cm.MessageInfo
	// afterEnd marks a receive that was posted when NotifyDisconnect had succeeded.
	afterEnd bool
	// A piece of a batch shares its Request: others is the bytes of the other pieces, and
	// follows marks all but the first.
	others  int
	follows bool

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
	if e.port != nil && !req.follows {
		e.notify(req, int(number-1))
	}

	e.onComplete(req, func(err error) {
		req.settle(err)
		if err != nil || req.transfer == nil || req.kind == cm.OpFlush {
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
	if r.end.port != nil {
		r.end.waitAtPort(ctx, r.Request)
	}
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
		r.end.note(r.addTo)
	})
	if err != r.result { //nolint:errorlint // the very same value
		r.end.fail("a request had two results: %w, and then %w", r.result, err)
	}
}

// addTo enters the request's result in its end's account.
func (r *request) addTo(a *record) {
	a.Told = a.Told || errors.Is(r.result, cm.ErrUndelivered)
	if r.transfer == nil || r.result != nil {
		return
	}
	switch r.kind {
	case cm.OpSend:
		a.Sent++
	case cm.OpWrite:
		a.Wrote++
	case cm.OpRecv:
		a.Received++
	case cm.OpFlush:
		a.Flushed = max(a.Flushed, countSends(r.behind))
	}
}

func (r *request) checkData() {
	e := r.end
	n := r.N() - r.others
	e.round.counts.Transfers.Add(1)
	e.round.counts.Bytes.Add(int64(n))
	switch {
	case r.afterEnd:
		e.fail("a nil end hides a message that was received later")
	case r.kind == cm.OpRecv:
		e.checkMessage("in a recv", r.buf[:n], r.told, r.sent, r.behind)
	case n != len(r.data) || !bytes.Equal(r.buf[:n], r.data):
		e.fail("wrong data in a %v of %d bytes, which reports %d", r.kind, len(r.data), n)
	case r.kind == cm.OpFlush && !e.peer.holds(r.behind):
		e.fail("a write was not in place when a later Flush succeeded")
	}
}

// checkMessage compares a message with what [end.nextMessage] has returned for it.
func (e *end) checkMessage(where string, got []byte, info cm.MessageInfo, sent *transfer, behind []transfer) {
	switch {
	case sent == nil:
		e.fail("a message too many %s", where)
	case !bytes.Equal(got, sent.data):
		e.fail("wrong data %s: got %d bytes for a message of %d", where, len(got), len(sent.data))
	case info != sent.info():
		e.fail("wrong data about a message: got %+v, want %+v", info, sent.info())
	case !e.holds(behind):
		e.fail("a write was not in place when a later send arrived")
	}
}

// holds reports whether the Writes among the peer's transfers are in e's memory. Once
// the region is closed, nobody can tell.
func (e *end) holds(transfers []transfer) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.revoked || !slices.ContainsFunc(transfers, e.lacks)
}

// lacks reports whether t is a Write that is not in e's memory.
func (e *end) lacks(t transfer) bool {
	return t.kind == cm.OpWrite && !bytes.HasPrefix(e.memory[t.offset:], t.data)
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
