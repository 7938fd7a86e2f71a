package mux

import (
	"sync/atomic"

	"github.com/wv/wv/cm"
)

// Each side of a link keeps depth receives posted, and has at most that many messages out which
// the peer has not consumed. So no message is ever early, whatever the device.
//
// Every message acknowledges all that its sender has consumed, and one is sent for that alone
// once ackBatch are unacknowledged. Only such a message may take the peer's last receive, so
// the two sides never both wait for an acknowledgement that neither can send.
const (
	messageSize = 63 << 10 // one FPDU on iwarp
	depth       = 16
	ackBatch    = depth / 4
	sendBuffers = 8
)

// buffers is a link's registered memory, as two rings. The counts are of messages since the link
// began. All but the atomic ones belong to the link's goroutine.
type buffers struct {
	memory cm.Registration

	in       [depth]recvBuffer
	arrived  atomic.Uint64
	consumed uint64 // their receives are posted again
	reported uint64 // what the peer has been told of that

	out       [sendBuffers]sendBuffer
	posted    uint64
	completed atomic.Uint64
	acked     uint64 // the peer has consumed these
	left      uint64 // completed or acked, and their connections know
}

type recvBuffer struct {
	link *link
	op   cm.Op
	n    int
}

type sendBuffer struct {
	link *link
	op   cm.Op
	message
}

// Complete leaves a failure to the EventEnded that follows it.
func (b *recvBuffer) Complete(n int, err error) {
	if err == nil {
		b.n = n
		b.link.arrived.Add(1)
		b.link.rouse()
	}
}

// Complete leaves a failure to the EventEnded that follows it.
func (b *sendBuffer) Complete(_ int, err error) {
	if err == nil {
		b.link.completed.Add(1)
		b.link.rouse()
	}
}

// allocate registers the buffers, and posts the receives.
func (l *link) allocate() error {
	rest := make([]byte, (depth+sendBuffers)*messageSize)
	memory, err := l.t.over.Register(rest, cm.Local)
	if err != nil {
		return err
	}
	l.buffers = &buffers{memory: memory}
	next := func() []byte {
		b := rest[:messageSize:messageSize]
		rest = rest[messageSize:]
		return b
	}
	for i := range l.out {
		b := &l.out[i]
		b.link, b.bytes, b.op = l, next(), cm.Op{Kind: cm.OpSend, Memory: memory, Done: b}
	}
	for i := range l.in {
		b := &l.in[i]
		b.link, b.op = l, cm.Op{Kind: cm.OpRecv, Buf: next(), Memory: memory, Done: b}
		if err := l.id.Post(&b.op); err != nil {
			return err
		}
	}
	return nil
}

func (b *buffers) ackDue() bool { return b.consumed-b.reported >= ackBatch }

// canPost reports whether there is a send buffer, and a receive for it at the peer.
func (b *buffers) canPost() bool {
	receives := depth - (b.posted - b.acked)
	free := b.posted-min(b.left, b.completed.Load()) < sendBuffers
	return free && (receives > 1 || receives == 1 && b.ackDue())
}
