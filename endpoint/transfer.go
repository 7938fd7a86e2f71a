package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/regpool"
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
func (ep *Endpoint) Send(b []byte) *irp.Request { return ep.post(cm.OpSend, b, cm.Remote{}) }

// Recv receives the next message into b. The request's N is its length. A longer
// message ends the connection with [cm.ErrTooLong].
//
// Recv may be called before Connect or Accept. Portable code does so, and keeps a
// receive posted for each message that the peer may send: see [cm.Limits.EarlyMessages].
func (ep *Endpoint) Recv(b []byte) *irp.Request {
	return ep.post(cm.OpRecv, b[:min(len(b), ep.provider.limits.MaxMessage)], cm.Remote{})
}

// Write copies b to the start of the peer's memory. The peer is not told, but the
// bytes are in place when it receives a later Send. If it denies access, the
// connection ends with [cm.ErrAccess], on some transports after Write has succeeded.
func (ep *Endpoint) Write(b []byte, to cm.Remote) *irp.Request { return ep.post(cm.OpWrite, b, to) }

// Read fills b from the start of the peer's memory. If the peer denies access, the
// connection ends with [cm.ErrAccess]. A later Write or Send may take effect before the
// bytes are fetched, so wait for the Read before you change them or let the peer do so.
func (ep *Endpoint) Read(b []byte, from cm.Remote) *irp.Request { return ep.post(cm.OpRead, b, from) }

// transfer is the one allocation of a Send, Recv, Write or Read. It has no request if it
// is an inner piece, or stands for a Flush.
type transfer struct {
	packet irp.Packet
	op     cm.Op
	ep     *Endpoint
	flush  *watcher
	inner  bool

	// See piece.go.
	pieceSize, moved int
	memory           *regpool.Ref
	original         []byte // the caller's buffer, while op has a copy

	done      bool  // guarded by ep.mu
	cancelled error // guarded by ep.mu
}

func (ep *Endpoint) newTransfer(kind cm.OpKind, b []byte, remote cm.Remote) *transfer {
	t := &transfer{ep: ep, pieceSize: ep.provider.limits.MaxMessage}
	t.op = cm.Op{Kind: kind, Buf: b, Remote: remote, Done: t}
	return t
}

func (ep *Endpoint) post(kind cm.OpKind, b []byte, remote cm.Remote) *irp.Request {
	t := ep.newTransfer(kind, b, remote)
	req := ep.start(&t.packet, t)
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.enqueue(t)
	return req
}

func (ep *Endpoint) checkTransfer(q *queue, t *transfer) error {
	switch size := len(t.op.Buf); {
	case !ep.takes(q):
		return ep.refusal()
	case t.op.Kind == cm.OpSend && size > t.pieceSize:
		return fmt.Errorf("%w: %d bytes, and a message on this transport has at most %d", cm.ErrLimit, size, t.pieceSize)
	case t.divisible() && uint64(size) > t.op.Remote.Len:
		return fmt.Errorf("%w: %d bytes, and the remote range has %d", cm.ErrAccess, size, t.op.Remote.Len)
	}
	return nil
}

// Complete implements [cm.Completer].
func (t *transfer) Complete(n int, err error) {
	fault := t.unstage(n)
	ep := t.ep
	ep.mu.Lock()
	defer ep.mu.Unlock()
	q := ep.queueOf(t.op.Kind)
	q.posted--
	if fault != nil {
		q.fault = cmp.Or(q.fault, fault)
		ep.abortLater(fault)
	}
	if err = cmp.Or(q.fault, err); err != nil {
		err = disconnected(err)
	}
	t.finish(n, err)
	if q == &ep.recvs && ep.held.messages > 0 {
		ep.receivedHeld(err)
	}
	ep.advance(q)
}

// finish needs ep.mu.
func (t *transfer) finish(n int, err error) {
	ep := t.ep
	n += t.moved
	switch {
	case err == nil:
	case t.cancelled != nil:
		err = t.cancelled
	case ep.state == Freed:
		err = net.ErrClosed
	case ep.cause != nil && err == cm.ErrDisconnected: //nolint:errorlint // the bare error, which gives no reason
		err = ep.cause
	}
	if err != nil {
		n = 0
	}
	t.done = true
	if t.flush == nil && (t.op.Kind == cm.OpSend || t.op.Kind == cm.OpWrite) {
		ep.count(err)
	}
	switch {
	case t.inner:
	case t.flush == nil:
		ep.complete(&t.packet, t.op.Kind.String(), n, err)
	case !errors.Is(err, cm.ErrDisconnected): // or else the connection's end decides
		t.flush.finish(err)
	}
}

// Cancel implements [irp.Canceler]. A NIC cannot recall one transfer, so on every
// transport it ends the connection, which flushes them all.
func (t *transfer) Cancel(cause error) {
	ep := t.ep
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if t.done || t.cancelled != nil {
		return
	}
	t.cancelled = cause
	ended := ep.hangUp(onAbort, errCancelled, errCancelled)
	if !ended && ep.state == Disconnected && ep.held.messages == 0 {
		ep.disconnect() // the transport reported the end without flushing
	}
}
