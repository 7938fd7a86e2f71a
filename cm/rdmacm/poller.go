//go:build rdma && linux && cgo

package rdmacm

// A completion queue is armed, so that the device wakes its reader, while any id on it is
// resting. Once waiters poll for all of them, the next notification is the last. So a
// connection that is polled never delays one that is not.

import (
	"fmt"
	"sync/atomic"

	"github.com/wv/wv/cm"
)

// attention says who looks for an id's completions.
type attention struct{ atomic.Uint32 }

const (
	unpollable = iota // the reader, since the id has no queue pair yet or is disconnecting
	resting           // the reader
	polled            // a waiter
)

func (a *attention) polled() bool { return a.Load() == polled }

func (id *id) Poller() cm.Poller { return id }

// Poll implements [cm.Poller]. It handles this id's completions alone, so that its caller
// is never held by another connection's device call.
func (id *id) Poll() (progress bool) {
	switch id.attention.Load() {
	case unpollable:
		return false
	case resting:
		if first := id.attention.CompareAndSwap(resting, polled); first {
			id.queue.resting.Add(-1)
		}
	}
	id.queue.collectFor(id)
	progress = id.inbox.filled.Load()
	if progress {
		id.handleInbox()
	}
	return progress
}

// Rest implements [cm.Poller].
func (id *id) Rest() {
	if first := id.attention.CompareAndSwap(polled, resting); first {
		id.handBack()
	}
}

// endPolling is Rest for good, whatever Polls are under way. It needs no lock.
func (id *id) endPolling() {
	if earlier := id.attention.Swap(unpollable); earlier == polled {
		id.handBack()
	}
}

// handBack also passes on what was left in the inbox for the next Poll.
func (id *id) handBack() {
	id.queue.rest()
	if id.inbox.filled.Load() {
		id.handleInboxLater()
	}
}

// rest counts in one more id that relies on the reader.
func (q *completionQueue) rest() {
	q.resting.Add(1)
	if wasOff := q.arm(); wasOff {
		q.collectFor(nil)
	}
}

// arm reports whether the queue had been unarmed. The caller must then collect what came
// meanwhile, of which there will be no notification.
func (q *completionQueue) arm() (wasOff bool) {
	if armed := q.armed.Swap(true); armed {
		return false
	}
	if err := q.verbs.arm(); err != nil {
		q.fail(err)
	}
	return true
}

func (q *completionQueue) fail(err error) {
	q.transport.fail(fmt.Errorf("%s has failed: %w", q.transport.Name, err))
}
