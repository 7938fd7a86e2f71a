//go:build rdma && linux && cgo

package rdmacm

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"syscall"
)

const (
	firstQueueSize = 1 << 12
	maxQueueSize   = 1 << 16
)

// completionQueues are shared by the queue pairs. An overflow would be fatal to all
// on that queue, so each reserves room for all that it can have outstanding. Each new
// queue is twice the last, up to a limit, and stays until the transport closes.
type completionQueues struct {
	transport *transport
	channel   verbsChannel
	share     int   // what one queue pair reserves
	due       []*id // the reader's scratch space

	mu     sync.Mutex
	all    []*completionQueue
	making int // queues that are being made
	size   int // of the next queue, a power of two
}

func (qs *completionQueues) start(t *transport) error {
	qs.transport, qs.share, qs.size = t, t.limits.QueueDepth+sendDepth, firstQueueSize
	if t.siw() {
		qs.size = siwFirstQueueSize
	}
	qs.mu.Lock()
	defer qs.mu.Unlock()
	_, err := qs.grow()
	return err
}

// grow needs qs.mu, and releases it meanwhile. Nobody waits for another's queue, so a burst
// makes several at once, of which only the first is a large one.
func (qs *completionQueues) grow() (*completionQueue, error) {
	size := qs.size
	if qs.making > 0 {
		size = firstQueueSize
	}
	qs.making++
	qs.mu.Unlock()
	q, err := qs.newQueue(size)
	qs.mu.Lock()
	qs.making--
	if err != nil {
		return nil, err
	}
	qs.all = append(qs.all, q)
	qs.size = min(max(qs.size, 2<<bits.Len(uint(q.size))), maxQueueSize)
	return q, nil
}

func (qs *completionQueues) newQueue(size int) (*completionQueue, error) {
	// Devices add an entry, and then round up to a power of two.
	verbs, size, err := largestCQ(qs.channel.newCQ, qs.share, min(max(size-1, qs.share), qs.transport.maxCQ))
	if err != nil {
		return nil, err
	}
	if err := verbs.arm(); err != nil {
		return nil, errors.Join(err, verbs.close())
	}
	return &completionQueue{transport: qs.transport, verbs: verbs, size: size, room: size, members: make(map[serial]*id)}, nil
}

// largestCQ halves the size, down to least, for as long as memory is short.
func largestCQ(create func(size int) (verbsCQ, error), least, size int) (verbsCQ, int, error) {
	for {
		verbs, err := create(size)
		if err == nil {
			return verbs, size, nil
		}
		if !errors.Is(err, syscall.ENOMEM) || size <= least {
			return verbsCQ{}, 0, memoryError(fmt.Sprintf("a completion queue of %d entries", size), err)
		}
		size = max(size/2, least)
	}
}

// reserve finds room for a queue pair.
func (qs *completionQueues) reserve() (q *completionQueue, err error) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if i := slices.IndexFunc(qs.all, func(q *completionQueue) bool { return q.room >= qs.share }); i >= 0 {
		q = qs.all[i]
	} else if q, err = qs.grow(); err != nil {
		return nil, err
	}
	q.room -= qs.share
	return q, nil
}

func (qs *completionQueues) unreserve(q *completionQueue) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q.room += qs.share
}

func (qs *completionQueues) find(verbs verbsCQ) *completionQueue {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	return qs.all[slices.IndexFunc(qs.all, func(q *completionQueue) bool { return q.verbs == verbs })]
}

func (qs *completionQueues) close() error {
	var errs []error
	for _, q := range qs.all {
		errs = append(errs, q.verbs.close())
	}
	return errors.Join(errs...)
}

// next handles one notification. It arms first, so that a completion is either
// collected now or notified again.
func (qs *completionQueues) next() error {
	verbs, err := qs.channel.next()
	if err == nil {
		err = verbs.arm()
	}
	if err != nil {
		return err
	}
	qs.find(verbs).collect(func(id *id) { qs.due = append(qs.due, id) })
	for _, id := range qs.due {
		id.handleInbox()
	}
	clear(qs.due)
	qs.due = qs.due[:0]
	return nil
}
