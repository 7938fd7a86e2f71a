package endpoint

import (
	"fmt"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/irp"
)

// Send sends b as one message, of at most [cm.Limits.MaxMessage] bytes, which the peer takes
// with Recv. Success means that b may be reused, and that the message arrives or its loss is
// reported: by Flush or NotifyDisconnect, or else by the provider's Close.
//
// For Send, Recv, Write and Read alike: b is any slice, and belongs to the endpoint
// until the request is complete. Cancelling the request ends the connection, and so
// does any failure on the wire; those errors all match [cm.ErrDisconnected] as well
// as their cause. Sends, Writes and Reads start and complete in the order of the calls.
// Up to [MaxPending] wait their turn, and none takes effect behind one that failed.
//
// A transfer that cannot start at all, such as one longer than its remote range, fails at
// once and changes nothing. But if the next Send, Write, Read or Flush comes before the
// caller has seen that error, it ends the connection.
func (ep *Endpoint) Send(b []byte) *irp.Request {
	return ep.dataPlane().sends.post(cm.OpSend, b, cm.Remote{}, nil)
}

// Recv receives the next message into b. The request's N is its length. A longer
// message ends the connection with [cm.ErrTooLong].
//
// Recv may be called before Connect or Accept. Portable code does so, and keeps a
// receive posted for each message that the peer may send: see [cm.Limits.EarlyMessages].
func (ep *Endpoint) Recv(b []byte) *irp.Request { return ep.RecvInfo(b, nil) }

// RecvInfo is like Recv, and unless info is nil also says whether the message is immediate data or
// has ended a grant. Like b, info belongs to the endpoint until the request is complete.
func (ep *Endpoint) RecvInfo(b []byte, info *cm.MessageInfo) *irp.Request {
	return ep.dataPlane().recvs.post(cm.OpRecv, b[:min(len(b), ep.provider.limits.MaxMessage)], cm.Remote{}, info)
}

// Write copies b to the start of the peer's memory. The peer is not told, but the
// bytes are in place when it receives a later Send. If it denies access, the
// connection ends with [cm.ErrAccess], on some transports after Write has succeeded.
func (ep *Endpoint) Write(b []byte, to cm.Remote) *irp.Request {
	return ep.dataPlane().sends.post(cm.OpWrite, b, to, nil)
}

// Read fills b from the start of the peer's memory. If the peer denies access, the
// connection ends with [cm.ErrAccess]. A later Write or Send may take effect before the
// bytes are fetched, so wait for the Read before you change them or let the peer do so.
func (ep *Endpoint) Read(b []byte, from cm.Remote) *irp.Request {
	return ep.dataPlane().sends.post(cm.OpRead, b, from, nil)
}

// ticket is the part of a transfer that its caller holds, and may keep for any time.
type ticket struct {
	packet irp.Packet
	queue  *queue
}

// transfer is a Send, Recv, Write, Read or batch. One that stands for a Flush has no request.
type transfer struct {
	*ticket
	flush  *watcher
	info   *cm.MessageInfo // the caller's, for a receive
	batch  bool
	pushes bool // it has a Send or Write
	size   int

	// For Stats. See pending.go.
	traffic Traffic
	entry   entry

	// See piece.go. Whoever posts the transfer writes begun, issued and chainLimit, and its
	// completions write retired.
	begun              bool
	issued, chainLimit int
	retired            int
	pieces             []piece
}

// spareTransfers has the transfers that are no batch and have completed. Using them again leaves the
// collector only the ticket, which is a third of the whole.
var spareTransfers = sync.Pool{New: func() any { return new(transfer) }}

func (q *queue) newTransfer() *transfer {
	t := spareTransfers.Get().(*transfer)
	t.ticket = &ticket{queue: q}
	return t
}

// recycle follows the transport's last word on a transfer that is no batch.
func (t *transfer) recycle() {
	if len(t.pieces) == 1 {
		*t = transfer{pieces: t.pieces[:0]}
		spareTransfers.Put(t)
	}
}

func (t *transfer) post(op *cm.Op) *irp.Request {
	req := t.packet.Start(&t.queue.ep.callbacks, t.ticket)
	t.begin(t.add(op))
	return req
}

// add returns why op cannot start, if its arguments show that.
func (t *transfer) add(op *cm.Op) error {
	ep := t.queue.ep
	size, most := op.Len(), ep.provider.limits.MaxMessage
	t.size += size
	if op.Kind != cm.OpRecv { // whose size is known only when it completes
		t.traffic.count(op.Kind, size)
	}
	t.pushes = t.pushes || op.Kind == cm.OpSend || op.Kind == cm.OpWrite
	t.pieces = appendPieces(t.pieces, op, most)
	switch {
	case op.Kind == cm.OpSend && size > most:
		return fmt.Errorf("%w: %d bytes, and a message on this transport has at most %d", cm.ErrLimit, size, most)
	case (divisible(op) || op.Kind.IsAtomic()) && uint64(size) > op.Remote.Len:
		return fmt.Errorf("%w: %d bytes, and the remote range has %d", cm.ErrAccess, size, op.Remote.Len)
	case op.Kind == cm.OpRecv && !t.queue.takesReceives():
		return fmt.Errorf("%w: the endpoint receives from a pool or as a stream", ErrState)
	}
	return checkVerb(&ep.provider.limits, op)
}

func (t *transfer) begin(fault error) {
	t.chainLimit = t.queue.ep.provider.maxChain
	t.queue.enqueue(t, fault)
}

func (t *transfer) name() string {
	switch {
	case t.batch:
		return "batch"
	case t.flush != nil:
		return opFlush
	}
	return t.pieces[0].op.Kind.String()
}

// Cancel implements [irp.Canceler]. A NIC cannot recall one transfer, so on every
// transport it ends the connection, which flushes them all.
func (t *ticket) Cancel(cause error) {
	q := t.queue
	q.mu.Lock()
	first := t.packet.Pending() && q.cancelled[t] == nil
	if first {
		if q.cancelled == nil {
			q.cancelled = make(map[*ticket]error)
		}
		q.cancelled[t] = cause
	}
	q.mu.Unlock()
	if !first {
		return
	}
	ep := q.ep
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.state == Connected || ep.handshake.pending() {
		ep.countFailure(cmerr.GivenUp(fmt.Errorf("a transfer was cancelled: %w", cause)))
	}
	ended := ep.hangUp(onAbort, errCancelled, errCancelled)
	if !ended && ep.state == Disconnected && ep.end.unreceived == 0 {
		ep.disconnect() // the transport reported the end without flushing
	}
}
