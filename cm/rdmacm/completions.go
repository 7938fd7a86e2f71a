//go:build rdma && linux && cgo

package rdmacm

import (
	"sync"
	"sync/atomic"
)

// completionQueue passes completions on to the inboxes of the ids that share it.
type completionQueue struct {
	transport *transport
	verbs     verbsCQ
	size      int

	// These are guarded by completionQueues.mu.
	room, users int
	pools       map[*recvPool]int // how many of the users are attached to each

	// See poller.go.
	resting atomic.Int32 // members that are not polled
	armed   atomic.Bool  // the reader is sure to be notified, or has been

	// mu keeps the completions in order, from the queue to the inboxes. Taking them from the
	// queue is a read of shared memory, and does not wait for the device.
	mu      sync.Mutex
	members map[serial]*id
	pooled  map[uint32]*id // those with a pool, by queue pair number, since a slot's tag names no id
	batch   [64]completion
}

func (q *completionQueue) add(id *id, qpNumber uint32) {
	if id.attached != nil {
		q.collectFor(nil) // what is left of an earlier queue pair with that number
	}
	q.mu.Lock()
	if id.attached != nil {
		q.pooled[qpNumber] = id
	}
	q.members[id.serial] = id
	q.mu.Unlock()
	q.rest()
}

func (q *completionQueue) remove(id *id, qpNumber uint32) {
	id.endPolling()
	q.resting.Add(-1)
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.members, id.serial)
	if q.pooled[qpNumber] == id {
		delete(q.pooled, qpNumber)
	}
}

// owner needs q.mu.
func (q *completionQueue) owner(c *completion) *id {
	if c.tag()&queueMask == slotBits {
		return q.pooled[c.qpNumber()]
	}
	return q.members[c.tag().serial()]
}

// collect files every completion that was in the queue. It stops there, so that steady traffic
// cannot hold its caller. It calls filled, with q.mu held, for each inbox that had been empty,
// unless a waiter polls for it.
func (q *completionQueue) collect(filled func(*id)) {
	q.mu.Lock()
	err := q.file(filled)
	q.mu.Unlock()
	if err != nil {
		q.fail(err)
	}
}

// collectFor is collect for a caller that then handles the inbox of own.
func (q *completionQueue) collectFor(own *id) {
	q.collect(func(id *id) {
		if id != own {
			id.handleInboxLater()
		}
	})
}

func (q *completionQueue) file(filled func(*id)) error {
	for left := q.size; left > 0; left -= len(q.batch) {
		batch, err := q.verbs.poll(q.batch[:])
		for i := range batch {
			id := q.owner(&batch[i])
			if id == nil {
				continue
			}
			if first := id.inbox.fileCompletion(&batch[i]); first && !id.attention.polled() {
				filled(id)
			}
		}
		if len(batch) < len(q.batch) {
			return err
		}
	}
	return nil
}
