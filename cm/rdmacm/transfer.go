//go:build rdma && linux && cgo

package rdmacm

import (
	"cmp"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/fifo"
)

const (
	// sendDepth is how many Sends, Writes and Reads the device holds for one connection.
	// The rest wait in the workQueue, which keeps idle connections cheap. Receives go to
	// the device at once, since a message cannot wait long for one, and on iWARP not at all.
	sendDepth = 31
	// ownDepth is the part of sendDepth that iWARP keeps for the transport's own transfers.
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
)

type transfer struct {
	work
	staging
	op     *cm.Op // nil for one of the transport's own
	role   role
	behind uint64 // the position of the caller's transfers that the device was given before it
	done   bool   // the device has succeeded
	n      int
	err    error // why it has failed in spite of that
}

func (x *transfer) fills() bool { return x.kind == cm.OpRecv || x.kind == cm.OpRead }

// workQueue holds transfers in posting order until they are complete.
type workQueue struct {
	fifo.Queue[transfer]
	first  uint64 // the number of the oldest
	posted int    // how many of the oldest the device has been given
	busy   int    // how many of those it has not finished
	used   bool   // the device has been given any
}

func (id *id) Post(op *cm.Op) error {
	t := transfer{op: op, work: work{kind: op.Kind, remote: op.Remote}}
	if op.Kind == cm.OpFlush {
		t.role = asFence
	}
	if err := id.transport.stage(&t); err != nil {
		return cmp.Or(id.over(), id.transport.failed(), asLimit(err))
	}
	fault := t.copyIn()
	id.mu.Lock()
	defer id.mu.Unlock()
	if fault != nil {
		id.end(fault) // or later transfers would take effect without this one
	}
	q := &id.sends
	if op.Kind == cm.OpRecv {
		q = &id.recvs
	}
	if err := id.admit(op, q); err != nil {
		t.unstage()
		return err
	}
	q.Push(t)
	id.advance()
	return nil
}

func (id *id) admit(op *cm.Op, q *workQueue) error {
	switch {
	case id.phase >= ending:
		return id.endError()
	case op.Kind != cm.OpRecv && id.phase != connected:
		return asLimit(cmerr.ErrOutOfOrder)
	case q.Len() >= id.transport.limits.QueueDepth:
		id.delivery.overflowed = id.delivery.overflowed || op.Kind == cm.OpRecv
		return errQueueFull
	case (op.Kind == cm.OpRead || op.Kind == cm.OpFlush) && id.reads.out == 0:
		return fmt.Errorf("%w: the peer accepts no Reads", cm.ErrLimit)
	}
	return nil
}

// advance completes what is due, and gives the device what it can take. It needs id.mu.
func (id *id) advance() {
	if id.phase == connected {
		id.deliver()
	}
	if id.initialised {
		id.feed(&id.recvs, id.transport.limits.QueueDepth, recvBit)
	}
	if id.phase == connected && (id.sends.waiting() || id.own.waiting()) && id.maySend() {
		id.feed(&id.own, ownDepth, ownBit)
		if id.delivery.closing == nil {
			id.feed(&id.sends, id.transport.callerDepth(), 0)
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

func (q *workQueue) waiting() bool { return q.posted < q.Len() }

func (t *transport) callerDepth() int {
	if t.iwarp {
		return sendDepth - ownDepth
	}
	return sendDepth
}

func (id *id) feed(q *workQueue, depth int, bit tag) {
	for q.waiting() && q.busy < depth && !id.halted && id.phase < ending {
		t := tag(id.serial)<<serialShift | bit | tag(q.first+uint64(q.posted))&numberMask
		x := q.At(q.posted)
		x.behind = id.sends.first + uint64(id.sends.posted)
		switch x.role {
		case asFence:
			x.work = id.mailbox.fence()
		case asReceipt:
			x.work = id.mailbox.writeReceipt(id.delivery.received)
		}
		err := id.qp.post(t, &x.work, id.transport.siw())
		q.posted, q.busy, q.used = q.posted+1, q.busy+1, true
		if err != nil {
			id.halted = true
			if !id.transport.siw() { // which fails a post only as it closes the connection
				id.fault = cmp.Or(id.fault, err)
			}
		}
	}
}

// halt notes that the queue pair has stopped, and why if that is known. It needs id.mu.
func (id *id) halt(fault error) {
	id.halted, id.fault = true, cmp.Or(id.fault, fault)
}

// completed records a result. It may come before the event that establishes the
// connection, and on siw a Send's may come before an earlier Read's. It needs id.mu.
func (id *id) completed(c *completion) {
	q := &id.sends
	switch {
	case c.tag()&recvBit != 0:
		q = &id.recvs
	case c.tag()&ownBit != 0:
		q = &id.own
	}
	i := int((uint64(c.tag()) - q.first) & numberMask)
	if i >= q.posted {
		return // flushed already
	}
	q.busy--
	x := q.At(i)
	if c.result() != workDone {
		id.halt(id.transport.workError(x.kind, c.result()))
		return
	}
	x.done, x.n = true, len(x.buf)
	switch {
	case x.kind == cm.OpRecv:
		x.n = min(x.n, c.bytes())
	case x.kind == cm.OpRead:
		id.delivery.confirmed = max(id.delivery.confirmed, x.behind)
	case x.kind == cm.OpWrite && q == &id.sends && i == q.Len()-1:
		id.fenceWrite()
	}
	if x.fills() {
		id.siw.heard()
	}
}

// deliver completes the oldest transfers, while they have succeeded. It needs id.mu.
func (id *id) deliver() {
	for _, q := range [...]*workQueue{&id.recvs, &id.sends, &id.own} {
		for q.Len() > 0 && q.At(0).done {
			x := q.At(0)
			x.err = x.copyOut()
			if x.err != nil {
				x.done, id.halted, id.fault = false, true, cmp.Or(id.fault, x.err)
				break
			}
			if x.op != nil {
				id.delivery.succeeded(x.op, q.first+1)
			}
			q.complete(nil)
		}
	}
}

// flush fails the transfers that are left, once the device has let go of them. It needs id.mu.
func (id *id) flush() {
	for _, q := range [...]*workQueue{&id.sends, &id.recvs, &id.own} {
		for q.Len() > 0 {
			q.complete(cmp.Or(q.At(0).err, id.endError()))
		}
		q.Queue = fifo.Queue[transfer]{}
	}
}

// complete completes the oldest transfer.
func (q *workQueue) complete(err error) {
	x := q.Pop()
	q.first, q.posted = q.first+1, max(q.posted-1, 0)
	if x.op == nil {
		return
	}
	if err != nil || x.role == asFence {
		x.n = 0
	}
	x.unstage()
	x.op.Done.Complete(x.n, err)
}
