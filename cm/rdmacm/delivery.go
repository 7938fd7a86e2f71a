//go:build rdma && linux && cgo

package rdmacm

// On iWARP a Send or Write may succeed as soon as TCP has it. This file finds out whether
// the peer has it. Two things prove that: the answer to a later Read, and the peer's receipt.

import (
	"cmp"
	"fmt"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
)

// answerTimeout bounds the waits for a peer's key and for the answer to the last fence.
const answerTimeout = 2 * time.Second

var (
	errUnconfirmed = fmt.Errorf("the peer had not confirmed them %v after the disconnect began", answerTimeout)
	errPeerLeft    = fmt.Errorf("there is no confirmation, so it may be that %w", cm.ErrDiscarded)
	errAbrupt      = fmt.Errorf("%w: the socket closed abruptly: a device has refused a transfer (no receive posted, "+
		"too long, or no access), or the peer has failed", cm.ErrDisconnected)
	errOutrun = fmt.Errorf("%w: messages may have outrun the receives that waited beyond the device's depth: "+
		"raise Driver.QueueDepth", cm.ErrNoReceive)
)

// delivery is guarded by id.mu. A position is how many of the caller's Sends, Writes and
// Reads come up to a point.
type delivery struct {
	due                 bool   // a Send or Write has succeeded
	sent, received      uint64 // messages
	lastSend, lastWrite uint64 // the positions just behind those that succeeded last
	confirmed           uint64 // the position up to which the peer has everything
	overflowed          bool   // a receive has had to wait for room

	// closing exists from the start of Disconnect's wait, and ends it.
	closing chan struct{}
}

// succeeded counts a transfer that the caller is told of.
func (d *delivery) succeeded(op *cm.Op, position uint64) {
	switch op.Kind {
	case cm.OpRecv:
		d.received++
	case cm.OpSend:
		d.due, d.lastSend = true, position
		d.sent++
	case cm.OpWrite:
		d.due = true
		if len(op.Buf) > 0 {
			d.lastWrite = position
		}
	}
}

func (d *delivery) unconfirmed() bool { return max(d.lastSend, d.lastWrite) > d.confirmed }

func (d *delivery) stopWaiting() {
	select {
	case d.closing <- struct{}{}:
	default:
	}
}

// exchangeKeys goes on from the handshake, and returns the application's part of the
// reply's data. It needs id.mu.
func (id *id) exchangeKeys(passive bool, data []byte) []byte {
	m := &id.mailbox
	if passive && m.memory != nil {
		m.keyDue = time.Now().Add(answerTimeout)
		return data
	}
	data = m.takeKey(data)
	if m.paired() {
		id.own.Push(transfer{work: m.writeKey()})
		id.own.Push(transfer{role: asFence}) // whose answer ends siw's nudges
	}
	return data
}

// fenceWrite follows the caller's last Write with a fence, before the caller hears of
// it. A receipt counts only messages, so it cannot confirm a Write. It needs id.mu.
func (id *id) fenceWrite() {
	if id.phase == connected && id.mailbox.paired() && id.own.posted == id.own.Len() {
		id.own.Push(transfer{role: asFence})
		id.feedSends(&id.own, ownDepth, ownBit)
	}
}

// confirm precedes a disconnect that this side asks for. It writes the receipt, and waits
// for a fence behind that. No more of the caller's transfers are started.
func (id *id) confirm() {
	id.mu.Lock()
	live := id.transport.iwarp && id.phase == connected
	id.mu.Unlock()
	if !live {
		return
	}
	id.endPolling() // so that the reader brings the answer at once
	id.drain()      // so that the counts are current
	id.await(id.startClosing(), answerTimeout)
}

func (id *id) startClosing() <-chan struct{} {
	id.mu.Lock()
	defer id.mu.Unlock()
	d := &id.delivery
	id.silent, d.closing = true, make(chan struct{}, 1)
	id.mailbox.lookForKey()
	switch {
	case id.phase != connected, id.reads.out == 0:
		d.stopWaiting()
	case id.mailbox.awaitsKey() || id.mailbox.paired():
		id.own.Push(transfer{role: asReceipt})
		id.own.Push(transfer{role: asFence})
	case d.unconfirmed():
		id.own.Push(transfer{role: asFence})
	default:
		d.stopWaiting()
	}
	id.advance()
	return d.closing
}

// closeError returns why a close that this side's application did not cause was not
// orderly, or nil. It needs id.mu.
func (id *id) closeError() error {
	d, m := &id.delivery, &id.mailbox
	_, orderly := m.receipt()
	switch {
	case orderly, !id.transport.iwarp:
		return nil
	case d.overflowed && d.received >= uint64(id.transport.limits.QueueDepth):
		return errOutrun
	case m.paired():
		return errAbrupt
	}
	return nil
}

// reportDelivery sends EventSettled, if it is due. closed says that the socket had closed
// before this side disconnected. It needs id.mu.
func (id *id) reportDelivery(closed bool) {
	d := &id.delivery
	if !id.transport.iwarp || !d.due {
		return
	}
	messages, orderly := id.mailbox.receipt()
	if orderly && messages >= d.sent {
		d.confirmed = max(d.confirmed, d.lastSend)
	}
	var err error
	if d.unconfirmed() {
		reason := errUnconfirmed
		switch {
		case orderly && messages < d.sent:
			reason = cm.ErrDiscarded
		case orderly || closed:
			reason = cmp.Or(id.closeError(), errPeerLeft)
		}
		err = cmerr.Undelivered(cmp.Or(id.transport.failed(), id.fault, id.cause, reason))
	}
	id.sink.Event(cm.Event{Kind: cm.EventSettled, Err: err})
}
