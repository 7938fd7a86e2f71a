//go:build rdma && linux && cgo

package rdmacm

import (
	"cmp"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/fifo"
)

// sendDepth is how many Sends, Writes and Reads the device holds for one connection.
// The rest wait in the workQueue, which keeps idle connections cheap. Receives can't
// wait like that: a message that finds none ends the connection.
const sendDepth = 31

// tag names a transfer to the device. From the top it holds the id's serial number,
// one bit for a receive, and the low bits of the transfer's number in its queue.
type tag uint64

const (
	numberBits = 20
	numberMask = 1<<numberBits - 1
	recvBit    = 1 << numberBits
	maxDepth   = 1 << (numberBits - 2) // leaves numbers for the transport's own transfers
)

func (t tag) serial() serial { return serial(t >> (numberBits + 1)) }

type transfer struct {
	work
	staging
	op   *cm.Op // nil for one of the transport's own
	done bool   // the device has succeeded
	n    int
	err  error // why it has failed in spite of that
}

func (x *transfer) fills() bool { return x.kind == cm.OpRecv || x.kind == cm.OpRead }

// workQueue holds transfers in posting order until they are complete.
type workQueue struct {
	fifo.Queue[transfer]
	first  uint64 // the number of the oldest
	posted int    // how many of the oldest the device has been given
	busy   int    // how many of those it has not finished
	ops    int    // how many are the caller's
	used   bool   // the device has been given any
}

func (id *id) Post(op *cm.Op) error {
	t := transfer{op: op, work: work{kind: op.Kind, remote: op.Remote}}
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
	q.ops++
	id.advance()
	return nil
}

func (id *id) admit(op *cm.Op, q *workQueue) error {
	switch {
	case id.phase >= ending:
		return id.endError()
	case op.Kind != cm.OpRecv && id.phase != connected:
		return asLimit(cmerr.ErrOutOfOrder)
	case q.ops >= id.transport.limits.QueueDepth:
		return fmt.Errorf("%w: the queue is full with %d transfers: raise Driver.QueueDepth", cm.ErrLimit, q.ops)
	case op.Kind == cm.OpRead && id.reads.out == 0:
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
	if id.phase == connected && id.sends.posted < id.sends.Len() && id.maySend() {
		id.feed(&id.sends, sendDepth, 0)
	}
	// iWARP flushes for any end, and an event follows that says more. A handshake
	// always ends with an event.
	if id.halted && id.phase == connected && (id.fault != nil || !id.transport.iwarp) {
		id.end(cmp.Or(id.fault, id.transport.unexplained()))
	}
}

func (id *id) feed(q *workQueue, depth int, bit tag) {
	for q.posted < q.Len() && q.busy < depth && !id.halted && id.phase < ending {
		t := tag(id.serial)<<(numberBits+1) | bit | tag(q.first+uint64(q.posted))&numberMask
		err := id.qp.post(t, &q.At(q.posted).work, id.transport.siw())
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
	id.advance()
}

// completed records a result. It may come before the event that establishes the
// connection, and on siw a Send's may come before an earlier Read's.
func (id *id) completed(c *completion) {
	id.mu.Lock()
	defer id.mu.Unlock()
	q := &id.sends
	if c.tag()&recvBit != 0 {
		q = &id.recvs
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
	if x.kind == cm.OpRecv {
		x.n = min(x.n, c.bytes())
	}
	if x.fills() {
		id.siw.heard()
	}
	id.advance()
}

// deliver completes the oldest transfers, while they have succeeded. It needs id.mu.
func (id *id) deliver() {
	for _, q := range [...]*workQueue{&id.recvs, &id.sends} {
		for q.Len() > 0 && q.At(0).done {
			x := q.At(0)
			x.err = x.copyOut()
			if x.err != nil {
				x.done, id.halted, id.fault = false, true, cmp.Or(id.fault, x.err)
				break
			}
			q.complete(nil)
		}
	}
}

// flush fails the transfers that are left, once the device has let go of them. It needs id.mu.
func (id *id) flush() {
	for _, q := range [...]*workQueue{&id.sends, &id.recvs} {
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
	q.ops--
	if err != nil {
		x.n = 0
	}
	x.unstage()
	x.op.Done.Complete(x.n, err)
}
