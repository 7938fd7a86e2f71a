//go:build rdma && linux && cgo

package rdmacm

// An iWARP device shows no more of an end than that the socket has closed, and the usual
// fence, an empty Read, is unsafe: siw answers one that finds it busy with the length of
// its last transfer, which ends the connection. So two ends of this transport give each
// other a mailbox, with plain RDMA operations that neither application sees:
//
//	active side                        passive side
//	request, with markedReads  ----->
//	                           <-----  reply, with the mailbox's key behind its data
//	Write of its own key       ----->
//
// A Read of one byte from the mailbox is then a fence. A side that disconnects first writes
// its receipt there: how many messages it has received. Any other peer is sent no key.

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/wv/wv/cm"
)

// markedReads are the read depths of a request that asks for a mailbox.
var markedReads = readDepths{in: 2 * maxReads, out: maxReads}

// marked takes either order, on which drivers disagree.
func (r readDepths) marked() bool {
	return r == markedReads || r == readDepths{in: markedReads.out, out: markedReads.in}
}

// offersMailbox reports whether a request with those read depths is answered with a key.
//
// Some NICs don't show a server the depths. A client could then ask only in its private data, which
// every other kind of server would hand to its application. So there it takes a setting.
func (t *transport) offersMailbox(request readDepths) bool {
	return t.iwarp && (request.marked() || t.alwaysOfferMailbox)
}

const (
	// A key is an address, an STag and a check of both, which tells it from an
	// application's data and from a Write that is half placed.
	keySize  = 8 + 4 + 8
	keyMagic = 0x77762d6d61696c31 // "wv-mail1"
	// A receipt is one more than the number of messages, so that 0 means none.
	receiptSize = 8

	// These are the mailbox's fields. The peer writes the first two.
	keyIn      = 0
	receiptIn  = keyIn + keySize
	keyOut     = receiptIn + receiptSize
	receiptOut = keyOut + keySize
	fenceByte  = receiptOut + receiptSize

	// A Write raises no event, so the passive side looks for the key at this interval.
	keyPoll = time.Millisecond
)

// mailbox is guarded by id.mu. Its zero value has no memory and no peer.
type mailbox struct {
	bytes  []byte
	memory *registration
	peer   cm.Remote // the zero value until its key has come
	keyDue time.Time // on the passive side, when to stop waiting for that
}

func (d *domain) newMailbox() (mailbox, error) {
	b := make([]byte, fenceByte+1)
	memory, err := d.register(b, cm.RemoteRead|cm.RemoteWrite)
	if err != nil {
		return mailbox{}, fmt.Errorf("a connection's mailbox: %w", err)
	}
	own := memory.remote
	binary.BigEndian.PutUint64(b[keyOut:], own.Addr)
	binary.BigEndian.PutUint32(b[keyOut+8:], own.Key)
	binary.BigEndian.PutUint64(b[keyOut+12:], checkOf(own))
	return mailbox{bytes: b, memory: memory}, nil
}

func checkOf(r cm.Remote) uint64 { return r.Addr ^ uint64(r.Key) ^ keyMagic }

// close follows the queue pair's destruction.
func (m *mailbox) close() {
	if m.memory != nil {
		_ = m.memory.end() // fails only if the device has gone
	}
}

// withKey returns a reply's private data.
func (m *mailbox) withKey(data []byte) []byte {
	if m.memory == nil {
		return data
	}
	return slices.Concat(data, m.bytes[keyOut:][:keySize])
}

// takeKey returns b without the peer's key, if it ends with that.
func (m *mailbox) takeKey(b []byte) []byte {
	if m.memory == nil || len(b) < keySize {
		return b
	}
	rest, key := b[:len(b)-keySize], b[len(b)-keySize:]
	peer := cm.Remote{Addr: binary.BigEndian.Uint64(key), Len: fenceByte + 1, Key: binary.BigEndian.Uint32(key[8:])}
	if binary.BigEndian.Uint64(key[12:]) != checkOf(peer) {
		return b
	}
	m.peer = peer
	return slices.Clip(rest)
}

// paired reports whether the peer's key has come.
func (m *mailbox) paired() bool { return m.peer.Len > 0 }

// lookForKey takes the active side's key, if it has been written.
func (m *mailbox) lookForKey() {
	if !m.paired() && !m.keyDue.IsZero() {
		m.takeKey(m.bytes[keyIn:][:keySize])
	}
}

// awaitsKey reports whether that key is still to come.
func (m *mailbox) awaitsKey() bool {
	return !m.paired() && !m.keyDue.IsZero() && time.Now().Before(m.keyDue)
}

// receipt returns how many messages the peer had received as it disconnected.
func (m *mailbox) receipt() (messages uint64, ok bool) {
	if !m.paired() {
		return 0, false
	}
	n := binary.BigEndian.Uint64(m.bytes[receiptIn:])
	return n - 1, n > 0
}

func (m *mailbox) writeKey() work { return m.work(cm.OpWrite, keyOut, keyIn, keySize) }

func (m *mailbox) writeReceipt(messages uint64) work {
	if m.paired() {
		binary.BigEndian.PutUint64(m.bytes[receiptOut:], messages+1)
	}
	return m.work(cm.OpWrite, receiptOut, receiptIn, receiptSize)
}

func (m *mailbox) fence() work { return m.work(cm.OpRead, fenceByte, fenceByte, 1) }

// work is empty if there is no peer.
func (m *mailbox) work(kind cm.OpKind, here, there, size uint64) work {
	if !m.paired() {
		return work{kind: kind}
	}
	return work{kind: kind, buf: m.bytes[here:][:size], key: m.memory.key, remote: m.peer.Slice(there, there+size)}
}
