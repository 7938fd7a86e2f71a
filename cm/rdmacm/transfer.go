//go:build rdma && linux && cgo

package rdmacm

import (
	"cmp"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/fifo"
)

const (
	// sendDepth is how many Sends, Writes and Reads the device holds for one connection.
	// The rest wait in the workQueue, which keeps idle connections cheap. Receives go to
	// the device at once, since a message cannot wait long for one, and on iWARP not at all.
	sendDepth = 63
	// ownDepth is the part of sendDepth that is kept for the transport's own transfers.
	ownDepth = 4
)

// tag names a transfer to the device. From the top it holds the id's serial number,
// two bits for the queue, and the low bits of the transfer's number in its queue.
type tag uint64

const (
	numberBits  = 19
	numberMask  = 1<<numberBits - 1
	recvBit     = 1 << numberBits
	ownBit      = 2 << numberBits
	slotBits    = 3 << numberBits // of a pool, whose tags hold no serial number and count slots
	queueMask   = 3 << numberBits
	serialShift = numberBits + 2
	maxDepth    = 1 << (numberBits - 1)
)

func (t tag) serial() serial { return serial(t >> serialShift) }

// role is for a transfer whose work is known only when the device is given it.
type role uint8

const (
	asGiven role = iota
	asFence
	asReceipt
	asBind
)

type transfer struct {
	work
	backing
	op          *cm.Op // nil for one of the transport's own
	role        role
	window      *window // that it binds
	behind      uint64  // the position of the caller's transfers that the device was given before it
	unsignalled bool    // a later completion stands for it
	done        bool    // the device has succeeded
	n           int
	err         error // the fault in its buffer
}

// reports is false inside a chain, where a later transfer's result stands for this one.
func (x *transfer) reports() bool { return x.op == nil || x.op.Done != nil }

// workQueue holds transfers in posting order until they are complete.
type workQueue struct {
	fifo.Queue[transfer]
	first  uint64 // the number of the oldest
	posted int    // how many of the oldest the device has been given
	busy   int    // how many of those it has not finished

	reads, fences int // among the busy ones
}

func (q *workQueue) waiting() bool { return q.posted < q.Len() }

func (q *workQueue) countBusy(x *transfer, delta int) {
	q.busy += delta
	switch {
	case x.role == asFence:
		q.fences += delta
	case x.kind == cm.OpRead:
		q.reads += delta
	}
}

// advance completes what is due, and gives the device what it can take. It needs id.mu.
func (id *id) advance() {
	if id.phase == connected {
		id.deliver()
	}
	if id.initialised {
		id.feedRecvs()
	}
	id.feedBinds()
	if id.phase == connected && (id.sends.waiting() || id.own.waiting()) && id.maySend() {
		id.feedSends(&id.own, ownDepth, ownBit)
		if id.delivery.closing == nil && id.windows.unbound.Len() == 0 {
			id.feedSends(&id.sends, sendDepth-ownDepth, 0)
		}
	}
	if id.own.Len() == 0 {
		id.delivery.stopWaiting()
	}
	// iWARP flushes for any end, and an event follows that says more. A handshake
	// always ends with an event.
	if id.halted && id.phase == connected && (id.fault != nil || !id.transport.iwarp) {
		id.end(cmp.Or(id.fault, id.transport.unexplained()))
	}
}

// halt notes that the queue pair has stopped, and why if that is known. It needs id.mu.
func (id *id) halt(fault error) {
	id.halted, id.fault = true, cmp.Or(id.fault, fault)
}

// completed records a result. It may come before the event that establishes the connection,
// and on siw the transport's own Write may finish before an earlier Read. It needs id.mu.
func (id *id) completed(c *completion) {
	q := &id.sends
	switch c.tag() & queueMask {
	case slotBits:
		id.slotCompleted(c)
		return
	case recvBit:
		q = &id.recvs
	case ownBit:
		q = &id.own
	}
	i := int((uint64(c.tag()) - q.first) & numberMask)
	if i >= q.posted {
		return // flushed already
	}
	x := q.At(i)
	q.countBusy(x, -1)
	x.unsignalled = false
	if c.result() != workDone {
		id.halt(id.transport.workError(x.kind, c.result()))
		if x.role == asBind && id.fault != nil { // for which a handshake may be waiting
			id.end(id.fault)
		}
		return
	}
	x.done = true
	for j := i - 1; j >= 0 && q.At(j).unsignalled; j-- {
		q.At(j).unsignalled, q.At(j).done = false, true
		q.countBusy(q.At(j), -1)
	}
	switch {
	case x.role == asBind:
		x.window.settle()
	case x.kind == cm.OpRecv:
		var err error
		x.n, x.op.Info, err = id.arrived(c, x.buf)
		if err != nil {
			id.fail(x, err)
		}
	case x.kind == cm.OpRead:
		id.delivery.confirmed = max(id.delivery.confirmed, x.behind)
	case x.kind == cm.OpWrite && q == &id.sends && i == q.Len()-1:
		id.fenceWrite()
	}
	if x.kind.Fills() {
		id.siw.heard()
	}
}

// deliver completes the oldest transfers, while they have succeeded. It needs id.mu.
func (id *id) deliver() {
	id.deliverSlots()
	for _, q := range [...]*workQueue{&id.recvs, &id.sends, &id.own} {
		for n := q.succeeded(); n > 0; n = q.succeeded() {
			id.deliverChain(q, n)
		}
	}
}

// succeeded counts the oldest transfers up to the first that reports, if they all have succeeded.
func (q *workQueue) succeeded() int {
	for i := 0; i < q.Len() && q.At(i).done; i++ {
		if q.At(i).reports() {
			return i + 1
		}
	}
	return 0
}

// deliverChain completes n transfers that have one result, or after a fault none. So delivery
// counts only what the caller is told of.
func (id *id) deliverChain(q *workQueue, n int) {
	for i := range n {
		if err := q.At(i).copyOut(); err != nil {
			id.fail(q.At(i), err)
			return
		}
	}
	for range n {
		if op := q.At(0).op; op != nil {
			id.delivery.succeeded(op, q.first+1)
		}
		q.complete(nil)
	}
}

// fail is for a transfer whose buffer is bad. It needs id.mu.
func (id *id) fail(x *transfer, err error) {
	x.done, x.err = false, err
	id.halt(err)
}

// flush fails the transfers that are left, once the device has let go of them. It needs id.mu.
func (id *id) flush() {
	id.flushSlots()
	for _, q := range [...]*workQueue{&id.sends, &id.recvs, &id.own} {
		var fault error // of the chain so far
		for q.Len() > 0 {
			fault = cmp.Or(fault, q.At(0).err)
			last := q.At(0).reports()
			q.complete(cmp.Or(fault, id.endError()))
			if last {
				fault = nil
			}
		}
		q.Queue = fifo.Queue[transfer]{}
	}
	id.requests = nil
}

// complete completes the oldest transfer.
func (q *workQueue) complete(err error) {
	x := q.Pop()
	q.first, q.posted = q.first+1, max(q.posted-1, 0)
	if x.op == nil {
		return
	}
	if err != nil {
		x.n = 0
	}
	x.releaseBacking()
	if x.op.Done != nil {
		x.op.Done.Complete(x.n, err)
	}
}
