//go:build rdma && linux && cgo

package rdmacm

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/workqueue"
)

// inbox holds what the device has reported of one id, until the id has handled it.
//
// Connections share completion queues and the stream of asynchronous events. Handling a
// report can take a device call, such as a post or a deregistration. So whoever reads a shared
// queue only files its reports, and they are handled with no lock but the id's own.
type inbox struct {
	filled atomic.Bool
	work   workqueue.Work // handles it in the background

	mu      sync.Mutex // no other lock is taken with it held
	reports reports

	spare reports // guarded by id.mu
}

type reports struct {
	completions []completion
	events      []asyncKind
}

// fileCompletion reports whether the inbox was empty. If so, the caller sees to its handling.
func (b *inbox) fileCompletion(c *completion) (first bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reports.completions = append(b.reports.completions, *c)
	return !b.filled.Swap(true)
}

func (b *inbox) fileEvent(kind asyncKind) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reports.events = append(b.reports.events, kind)
	b.filled.Store(true)
}

// take returns reports that are valid until the next call. It needs id.mu.
func (b *inbox) take() reports {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reports, b.spare = reports{b.spare.completions[:0], b.spare.events[:0]}, b.reports
	b.filled.Store(false)
	return b.spare
}

// handleInbox returns when all that had been filed is handled.
func (id *id) handleInbox() {
	id.mu.Lock()
	defer id.mu.Unlock()
	r := id.inbox.take()
	for i := range r.completions {
		id.completed(&r.completions[i])
	}
	if len(r.completions) > 0 {
		id.liveness.active = true
		if id.phase == accepting && id.hasMessage() { // most devices raise no event for that
			id.notifyEstablished()
		}
	}
	for _, kind := range r.events {
		id.handleAsync(kind)
	}
	id.advance()
}

func (id *id) handleInboxLater() { id.transport.lanes.inboxes.Insert(&id.inbox.work) }

// drain handles the id's completions so far. It waits for no other id.
func (id *id) drain() {
	id.queue.collectFor(id)
	id.handleInbox()
}

// drainInterval is the longest for which await relies on another goroutine.
const drainInterval = 10 * time.Millisecond

// await waits for a signal that the handling of a report gives. It also looks by itself, since
// another connection's device call may be holding the reader or the lane.
func (id *id) await(signal <-chan struct{}, timeout time.Duration) {
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); id.drain() {
		select {
		case <-signal:
			return
		case <-time.After(drainInterval):
		}
	}
}
