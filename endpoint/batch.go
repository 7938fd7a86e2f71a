package endpoint

import (
	"cmp"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
)

// Batch is a list of Sends, Writes, Reads and atomics with one request. It reaches the transport as a
// whole, which then needs one doorbell or system call for many pieces. It is used again and
// again, and then allocates nothing. It is not safe for concurrent use, and needs no closing.
type Batch struct {
	transfer transfer
	ticket   ticket
	req      *irp.Request // nil before the first Post
	posted   bool         // transfer has the pieces of the last Post
	buffers  []cm.Buffer  // of the gathered Sends
	words    []byte       // immediate data, and results that nobody wants
	fault    error        // the first piece's that is refused
	count    int          // pieces as the caller added them
}

// NewBatch returns an empty batch.
func (ep *Endpoint) NewBatch() *Batch {
	b := new(Batch)
	b.ticket.queue, b.transfer.ticket, b.transfer.batch = &ep.dataPlane().sends, &b.ticket, true
	return b
}

// Write adds a piece like [Endpoint.Write].
func (b *Batch) Write(piece []byte, to cm.Remote) {
	b.add(&cm.Op{Kind: cm.OpWrite, Buf: piece, Remote: to})
}

// Read adds a piece like [Endpoint.Read].
func (b *Batch) Read(piece []byte, from cm.Remote) {
	b.add(&cm.Op{Kind: cm.OpRead, Buf: piece, Remote: from})
}

// Send adds one message, which is the slices one after the other.
func (b *Batch) Send(slices ...[]byte) { b.send(cm.MessageInfo{}, slices) }

func (b *Batch) send(info cm.MessageInfo, slices [][]byte) {
	if ready := b.ready(); !ready {
		return
	}
	op, from := cm.Op{Kind: cm.OpSend, Info: info}, len(b.buffers)
	for _, slice := range slices {
		if len(op.Buf) == 0 {
			op.Buf = slice
		} else if len(slice) > 0 {
			b.buffers = append(b.buffers, cm.Buffer{Buf: slice})
		}
	}
	if len(b.buffers) > from {
		op.More = b.buffers[from:]
	}
	b.add(&op)
}

func (b *Batch) add(op *cm.Op) {
	if ready := b.ready(); !ready {
		return
	}
	b.count++
	if err := b.transfer.add(op); err != nil && b.fault == nil {
		b.fault = fmt.Errorf("piece %d: %w", b.count, err)
	}
}

var (
	errInFlight = fmt.Errorf("%w: the batch is in flight", ErrState)
	errChanged  = fmt.Errorf("%w: a piece was added while the batch was in flight", ErrState)
)

// ready reports whether a piece may be added. If not, the next Post fails.
func (b *Batch) ready() bool {
	if b.posted && b.transfer.packet.Pending() {
		b.fault = cmp.Or(b.fault, errChanged)
		return false
	}
	if b.posted {
		t := &b.transfer
		b.posted, b.count, b.buffers, b.words = false, 0, b.buffers[:0], b.words[:0]
		t.pieces, t.size, t.pushes, t.traffic = t.pieces[:0], 0, false, Traffic{}
	}
	return true
}

// Post starts the pieces, in order, and leaves the batch empty. The request completes when
// they all have, and its N is their bytes together. All that [Endpoint.Send] says holds for
// the batch as for one transfer: if any piece's arguments are at fault, none is started, and
// nothing takes effect after a piece that fails.
//
// The batch may be filled again once the request is complete. A piece that is added sooner
// fails the next Post with [ErrState], and so does a Post that comes sooner. Neither disturbs
// what is in flight. Each Post returns the same request, pending again, so be done with its
// last result by then.
func (b *Batch) Post() *irp.Request {
	t := &b.transfer
	q := t.queue
	if b.posted && t.packet.Pending() {
		return q.refuseBatch(errInFlight)
	}
	b.ready()
	fault := b.fault
	b.posted, b.fault = true, nil
	if len(t.pieces) == 0 && fault == nil {
		_ = t.add(&cm.Op{Kind: cm.OpWrite}) // keeps the request in order with the others
		t.traffic = Traffic{}
	}
	if b.req == nil {
		b.req = t.packet.Start(&q.ep.callbacks, t.ticket)
	} else {
		q.restart(t)
	}
	t.begin(fault)
	return b.req
}

func (q *queue) refuseBatch(err error) *irp.Request {
	t := &transfer{ticket: &ticket{queue: q}, batch: true}
	req := t.packet.Start(&q.ep.callbacks, t.ticket)
	t.begin(err)
	return req
}

// restart makes a batch's transfer new. If its last Post was refused, the caller must have seen
// that by now, since the request is about to lose its result.
func (q *queue) restart(t *transfer) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.checkForHole()
	q.refused.CompareAndSwap(t, nil)
	t.issued, t.retired, t.begun = 0, 0, false
	t.packet.Restart()
}
