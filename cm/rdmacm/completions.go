//go:build rdma && linux && cgo

package rdmacm

import (
	"sync"
	"sync/atomic"
)

// completionQueue passes completions on to the inboxes of the ids that share it.
type completionQueue struct {
	transport   *transport
	verbs       verbsCQ
	size        int
	room, users int // guarded by completionQueues.mu

	// See poller.go.
	resting atomic.Int32 // members that are not polled
	armed   atomic.Bool  // the reader is sure to be notified, or has been

	// mu keeps the completions in order, from the queue to the inboxes. Taking them from the
	// queue is a read of shared memory, and does not wait for the device.
	mu      sync.Mutex
	members map[serial]*id
	batch   [64]completion
}

func (q *completionQueue) add(id *id) {
	q.mu.Lock()
	q.members[id.serial] = id
	q.mu.Unlock()
	q.rest()
}

func (q *completionQueue) remove(id *id) {
	id.endPolling()
	q.resting.Add(-1)
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.members, id.serial)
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
			id := q.members[batch[i].tag().serial()]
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
