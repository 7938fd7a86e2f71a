//go:build rdma && linux && cgo

package rdmacm

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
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
	share     int // what one queue pair reserves
	all       atomic.Pointer[[]*completionQueue]

	mu   sync.Mutex // guards size and each queue's room; the reader never takes it
	size int        // of the next queue, a power of two
}

type completionQueue struct {
	transport *transport
	verbs     verbsCQ
	room      int

	mu    sync.Mutex // held from polling a batch until it has been handled
	batch [64]completion
}

func (qs *completionQueues) start(t *transport) error {
	qs.transport, qs.share, qs.size = t, t.limits.QueueDepth+sendDepth, firstQueueSize
	if t.siw() {
		qs.size = siwFirstQueueSize
	}
	_, err := qs.grow()
	return err
}

func (qs *completionQueues) list() []*completionQueue {
	if all := qs.all.Load(); all != nil {
		return *all
	}
	return nil
}

func (qs *completionQueues) grow() (*completionQueue, error) {
	// Devices add an entry, and then round up to a power of two.
	verbs, size, err := largestCQ(qs.channel.newCQ, qs.share, min(max(qs.size-1, qs.share), qs.transport.maxCQ))
	if err != nil {
		return nil, err
	}
	if err := verbs.arm(); err != nil {
		return nil, errors.Join(err, verbs.close())
	}
	q := &completionQueue{transport: qs.transport, verbs: verbs, room: size}
	qs.all.Store(new(append(slices.Clip(qs.list()), q)))
	qs.size = min(2<<bits.Len(uint(size)), maxQueueSize)
	return q, nil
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

// join reserves room for a queue pair.
func (qs *completionQueues) join() (q *completionQueue, err error) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if i := slices.IndexFunc(qs.list(), func(q *completionQueue) bool { return q.room >= qs.share }); i >= 0 {
		q = qs.list()[i]
	} else if q, err = qs.grow(); err != nil {
		return nil, err
	}
	q.room -= qs.share
	return q, nil
}

func (qs *completionQueues) leave(q *completionQueue) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q.room += qs.share
}

func (qs *completionQueues) close() error {
	var errs []error
	for _, q := range qs.list() {
		errs = append(errs, q.verbs.close())
	}
	return errors.Join(errs...)
}

// next handles one notification. It arms first, so that a completion is either
// drained now or notified again.
func (qs *completionQueues) next() error {
	verbs, err := qs.channel.next()
	if err == nil {
		err = verbs.arm()
	}
	if err != nil {
		return err
	}
	all := qs.list()
	all[slices.IndexFunc(all, func(q *completionQueue) bool { return q.verbs == verbs })].drain()
	return nil
}

// drain returns when every completion that was in the queue has been handled. It
// stops there, so that steady traffic cannot hold its caller.
func (q *completionQueue) drain() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for left := max(maxQueueSize, q.transport.queues.share); left > 0; left -= len(q.batch) {
		batch, err := q.verbs.poll(q.batch[:])
		if err != nil {
			q.transport.fail(fmt.Errorf("%s has failed: %w", q.transport.Name, err))
		}
		for i := range batch {
			if id := q.transport.findID(batch[i].tag().serial()); id != nil {
				id.completed(&batch[i])
			}
		}
		if len(batch) < len(q.batch) {
			return
		}
	}
}
