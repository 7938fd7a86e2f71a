package endpoint

import (
	"errors"
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/regpool"
	"github.com/wv/wv/irp"
)

// Send sends b as one message, which the peer takes with Recv. Success means that b
// may be reused, and on some transports no more than that.
//
// For Send, Recv, Write and Read alike: b is any slice, and belongs to the endpoint
// until the request is complete. Cancelling the request ends the connection, and so
// does any failure on the wire; those errors all match [cm.ErrDisconnected] as well
// as their cause. Sends, Writes and Reads start and complete in the order of the calls.
func (ep *Endpoint) Send(b []byte) *irp.Request { return ep.post(cm.OpSend, b, cm.Remote{}) }

// Recv receives the next message into b. The request's N is its length. A longer
// message ends the connection with [cm.ErrTooLong].
//
// Recv may be called before Connect or Accept. Portable code does so, and keeps a
// receive posted for each message that the peer may send: see [cm.Limits.EarlyMessages].
func (ep *Endpoint) Recv(b []byte) *irp.Request { return ep.post(cm.OpRecv, b, cm.Remote{}) }

// Write copies b to the start of the peer's memory. The peer is not told, but the
// bytes are in place when it receives a later Send. If it denies access, the
// connection ends with [cm.ErrAccess], on some transports after Write has succeeded.
func (ep *Endpoint) Write(b []byte, to cm.Remote) *irp.Request { return ep.post(cm.OpWrite, b, to) }

// Read fills b from the start of the peer's memory. If the peer denies access, the
// connection ends with [cm.ErrAccess]. A later Write or Send may take effect before the
// bytes are fetched, so wait for the Read before you change them or let the peer do so.
func (ep *Endpoint) Read(b []byte, from cm.Remote) *irp.Request { return ep.post(cm.OpRead, b, from) }

// transfer is the one allocation of a Send, Recv, Write or Read.
type transfer struct {
	packet    irp.Packet
	op        cm.Op
	ep        *Endpoint
	memory    *regpool.Ref
	done      bool  // guarded by ep.mu
	cancelled error // guarded by ep.mu
}

func (ep *Endpoint) post(kind cm.OpKind, b []byte, remote cm.Remote) *irp.Request {
	t := &transfer{ep: ep}
	t.op = cm.Op{Kind: kind, Buf: b, Remote: remote, Done: t}
	req := ep.start(&t.packet, t)

	ep.mu.Lock()
	defer ep.mu.Unlock()
	if err := ep.checkTransfer(&t.op); err != nil {
		ep.complete(&t.packet, kind.String(), 0, err)
		return req
	}
	*ep.outstanding(kind)++
	ep.enter()
	err := t.register()
	if err == nil {
		if err = ep.id.Post(&t.op); err != nil {
			t.release()
			if !errors.Is(err, cm.ErrLimit) {
				err = disconnected(err)
			}
		}
	}
	ep.leave()
	if err != nil {
		t.finish(0, err)
	}
	return req
}

func (ep *Endpoint) outstanding(kind cm.OpKind) *int32 {
	if kind == cm.OpRecv {
		return &ep.recvs
	}
	return &ep.sends
}

func (ep *Endpoint) checkTransfer(op *cm.Op) error {
	limits := &ep.provider.limits
	// After the peer has gone, the transport may still hold its messages.
	mayRecv := ep.state != Freed && ep.state != Disconnecting
	switch {
	case ep.state != Connected && (op.Kind != cm.OpRecv || !mayRecv):
		return ep.refusal()
	case len(op.Buf) > limits.MaxMessage:
		return fmt.Errorf("%w: %d bytes, and the transport moves at most %d at once", cm.ErrLimit, len(op.Buf), limits.MaxMessage)
	case int(*ep.outstanding(op.Kind)) >= limits.QueueDepth:
		return fmt.Errorf("%w: the queue is full with %d transfers", cm.ErrLimit, limits.QueueDepth)
	case (op.Kind == cm.OpWrite || op.Kind == cm.OpRead) && uint64(len(op.Buf)) > op.Remote.Len:
		return fmt.Errorf("%w: %d bytes, and the remote range has %d", cm.ErrAccess, len(op.Buf), op.Remote.Len)
	}
	return nil
}

// register finds or makes the registration that the transport needs, if any.
func (t *transfer) register() (err error) {
	p := t.ep.provider
	switch {
	case p.limits.MaxUnregistered == p.limits.MaxMessage || len(t.op.Buf) == 0:
	case len(t.op.Buf) <= p.limits.MaxUnregistered:
		t.memory = p.memory.Find(t.op.Buf)
	default:
		t.memory, err = p.memory.Acquire(t.op.Buf)
	}
	if t.memory != nil {
		t.op.Memory = t.memory.Registration
	}
	return err
}

func (t *transfer) release() {
	if t.memory != nil {
		_ = t.memory.Release() // a failure here does not change what was moved
	}
}

// Complete implements [cm.Completer].
func (t *transfer) Complete(n int, err error) {
	t.release()
	if err != nil {
		err = disconnected(err)
	}
	t.ep.mu.Lock()
	defer t.ep.mu.Unlock()
	t.finish(n, err)
}

// finish needs ep.mu.
func (t *transfer) finish(n int, err error) {
	ep := t.ep
	switch {
	case err == nil:
	case t.cancelled != nil:
		err = t.cancelled
	case ep.state == Freed:
		err = net.ErrClosed
	case ep.cause != nil && err == cm.ErrDisconnected: //nolint:errorlint // the bare error, which gives no reason
		err = ep.cause
	}
	t.done = true
	*ep.outstanding(t.op.Kind)--
	ep.complete(&t.packet, t.op.Kind.String(), n, err)
	if ep.held > 0 && t.op.Kind == cm.OpRecv && ep.state == Disconnected {
		if ep.held--; err != nil {
			ep.held = 0
		}
		ep.notifyWatchers(ep.cause)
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
	if !ep.hangUp(onAbort, errCancelled, errCancelled) && ep.state == Disconnected {
		ep.disconnect() // the transport reported the end without flushing
	}
}
