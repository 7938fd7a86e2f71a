//go:build rdma && linux && cgo

package rdmacm

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"runtime"
	"slices"
	"sync"
	"syscall"
)

const (
	firstQueueSize = 1 << 12
	maxQueueSize   = 1 << 16
)

// completionQueues are shared by the queue pairs. An overflow would be fatal to all
// on that queue, so each reserves room for all that it can have outstanding. The first
// connections get a queue each, until every vector has one. From then on each new queue is
// twice the last, up to a limit. All stay until the transport closes.
type completionQueues struct {
	transport *transport
	vectors   []*vector

	mu     sync.Mutex
	all    []*completionQueue
	making int // queues that are being made
	size   int // of the next queue, a power of two
}

func (qs *completionQueues) start(t *transport) error {
	qs.transport, qs.size = t, cmp.Or(t.firstQueueSize, firstQueueSize)
	for number := range max(min(t.context.vectors(), runtime.GOMAXPROCS(0), maxVectors), 1) {
		channel, err := t.context.newChannel()
		if err != nil {
			return err
		}
		qs.vectors = append(qs.vectors, &vector{queues: qs, number: number, channel: channel})
	}
	qs.mu.Lock()
	defer qs.mu.Unlock()
	_, err := qs.grow(qs.share(nil, nil))
	return err
}

// grow needs qs.mu, and releases it meanwhile. Nobody waits for another's queue, so a burst
// makes several at once, of which only the first is a large one.
func (qs *completionQueues) grow(least int) (*completionQueue, error) {
	size, number := qs.size, len(qs.all)+qs.making
	if qs.making > 0 || number > 0 && number < len(qs.vectors) {
		size = firstQueueSize
	}
	qs.making++
	qs.mu.Unlock()
	q, err := qs.newQueue(qs.vectors[number%len(qs.vectors)], least, size)
	qs.mu.Lock()
	qs.making--
	if err != nil {
		return nil, err
	}
	qs.all = append(qs.all, q)
	qs.size = min(max(qs.size, 2<<bits.Len(uint(q.size))), maxQueueSize)
	return q, nil
}

func (qs *completionQueues) newQueue(v *vector, least, size int) (*completionQueue, error) {
	// Devices add an entry, and then round up to a power of two.
	verbs, size, err := largestCQ(v.newCQ, least, min(max(size-1, 2*least), qs.transport.maxCQ))
	if err != nil {
		return nil, err
	}
	return &completionQueue{
		transport: qs.transport, verbs: verbs, size: size, room: size,
		pools: make(map[*recvPool]int), members: make(map[serial]*id), pooled: make(map[uint32]*id),
	}, nil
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

// share returns what one more queue pair needs of q, which is nil for a new queue. Those with
// the same pool need room for its slots only once. It needs qs.mu.
func (qs *completionQueues) share(q *completionQueue, pool *recvPool) int {
	switch {
	case pool == nil:
		return sendDepth + qs.transport.limits.QueueDepth
	case q != nil && q.pools[pool] > 0:
		return sendDepth
	}
	return sendDepth + pool.slots
}

// reserve finds room for a queue pair, whose pool may be nil.
func (qs *completionQueues) reserve(pool *recvPool) (*completionQueue, error) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.leastUsed(pool)
	if q == nil || q.users > 0 && len(qs.all)+qs.making < len(qs.vectors) {
		var err error
		q, err = qs.grow(qs.share(nil, pool))
		if err != nil {
			q = qs.leastUsed(pool)
		}
		if q == nil {
			return nil, err
		}
	}
	q.room -= qs.share(q, pool)
	q.users++
	q.pools[pool]++
	return q, nil
}

// leastUsed returns nil if no queue has room. It needs qs.mu.
func (qs *completionQueues) leastUsed(pool *recvPool) (best *completionQueue) {
	for _, q := range qs.all {
		if q.room >= qs.share(q, pool) && (best == nil || q.users < best.users) {
			best = q
		}
	}
	return best
}

func (qs *completionQueues) unreserve(q *completionQueue, pool *recvPool) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q.users--
	q.pools[pool]--
	if q.pools[pool] == 0 {
		delete(q.pools, pool)
	}
	q.room += qs.share(q, pool)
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
	for _, v := range qs.vectors {
		errs = append(errs, v.channel.close())
	}
	return errors.Join(errs...)
}
