package cmwire

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
)

// A wire's frames travel in Sends. A message is a header and whole frames, and the header says how many messages
// its sender has consumed.
//
// Each side keeps depth receives posted. Unless the peer's transport holds early messages, a side has at
// most that many out which the peer has not consumed. So none is ever early, whatever the device. A message is sent
// for its header alone once ackBatch are unreported. Only such a message may take the peer's last receive, so
// the two sides never both wait for a report that neither can send.
const (
	messageSize   = 63 << 10 // one FPDU on iwarp
	messageHeader = link.HeaderSize
	// MaxPayload is the most in one frame.
	MaxPayload  = messageSize - messageHeader - link.HeaderSize
	depth       = 16
	ackBatch    = depth / 4
	sendBuffers = 8
	// maxChain is how many messages share a Post, and so perhaps a system call.
	maxChain = sendBuffers / 2
)

// wire is a [link.Wire] on one connection of the transport underneath. Its counts are of messages.
type wire struct {
	*Carrier
	events
	id           cm.ID
	poller       cm.Poller // the id's, or nil
	listens      bool      // it is the server's, and sends nothing before it has heard from the client
	peerFeatures uint32
	memory       cm.Registration

	// The transport's completions change these two, and rouse Watch unless they are told not to.
	arrived, completed atomic.Uint64
	polled, posting    atomic.Bool

	in       [depth]recvBuffer
	input    []byte // the rest of the newest message that is opened
	opened   uint64
	consumed uint64 // their receives are posted again
	reported uint64 // what the peer has been told of that

	out            [sendBuffers]sendBuffer
	sealed, posted uint64 // the message with the number sealed is the one that takes frames
	filled         int    // by that many bytes of them
	acked          uint64 // the peer has consumed these
	noticed        uint64 // the completions that left accounts for
	// The positions after the last frame that is committed, that is posted, that is complete, and that the link
	// has had its chance to hear so of.
	position, offered, left, flushed uint64
}

type recvBuffer struct {
	wire *wire
	op   cm.Op
	n    int
}

type sendBuffer struct {
	wire  *wire
	op    cm.Op
	bytes []byte
	end   uint64 // the position after its last frame
}

func (c *Carrier) newWire() *wire {
	return &wire{Carrier: c, events: events{wake: make(chan struct{}, 1)}}
}

// Complete leaves a failure to the EventEnded that follows it.
func (b *recvBuffer) Complete(n int, err error) {
	if w := b.wire; err == nil {
		b.n = n
		w.arrived.Add(1)
		if !w.polled.Load() {
			w.rouse()
		}
	}
}

// Complete leaves a failure to the EventEnded that follows it.
func (b *sendBuffer) Complete(_ int, err error) {
	if w := b.wire; err == nil {
		w.completed.Add(1)
		if !w.polled.Load() && !w.posting.Load() {
			w.rouse()
		}
	}
}

// allocate registers the buffers, and posts the receives.
func (w *wire) allocate() error {
	rest := make([]byte, (depth+sendBuffers)*messageSize)
	memory, err := w.over.Register(rest, cm.Local)
	if err != nil {
		return err
	}
	w.memory = memory
	next := func() []byte {
		b := rest[:messageSize:messageSize]
		rest = rest[messageSize:]
		return b
	}
	for i := range w.out {
		b := &w.out[i]
		b.wire, b.bytes, b.op = w, next(), cm.Op{Kind: cm.OpSend, Memory: memory, Done: b}
	}
	for i := range w.in {
		b := &w.in[i]
		b.wire, b.op = w, cm.Op{Kind: cm.OpRecv, Buf: next(), Memory: memory, Done: b}
		if err := w.id.Post(&b.op); err != nil {
			return err
		}
	}
	return nil
}

func (w *wire) Traits() link.Traits {
	e := w.event(cm.EventEstablished)
	return link.Traits{
		Local: e.Local, Remote: e.Remote, MaxPayload: MaxPayload,
		Costly: true, Prompt: w.poller != nil, Resets: w.limits.CompletesEarly,
	}
}

func (w *wire) Room(n int) []byte {
	if messageSize-messageHeader-w.filled < n {
		w.seal()
	}
	if !w.hasBuffer() {
		return nil
	}
	return w.out[w.sealed%sendBuffers].bytes[messageHeader+w.filled:]
}

// hasBuffer reports whether the message that takes frames has one.
func (w *wire) hasBuffer() bool {
	if w.sealed-w.noticed >= sendBuffers {
		w.notice()
	}
	return w.sealed-w.noticed < sendBuffers
}

// notice takes in the completions, before their buffers are used again.
func (w *wire) notice() {
	if completed := w.completed.Load(); completed != w.noticed {
		w.noticed, w.left = completed, w.out[(completed-1)%sendBuffers].end
	}
}

func (w *wire) Commit(size int) {
	w.filled += size
	w.position += uint64(size)
}

func (w *wire) seal() {
	b := &w.out[w.sealed%sendBuffers]
	b.op.Buf, b.end = b.bytes[:messageHeader+w.filled], w.position
	w.sealed++
	w.filled = 0
}

func (w *wire) Flush(mu *sync.Mutex) uint64 {
	w.post(mu)
	w.notice()
	w.flushed = w.left
	return w.left
}

func (w *wire) reportDue() bool { return !w.limits.EarlyMessages && w.consumed-w.reported >= ackBatch }

// post sends the messages for which the peer has receives, unless another goroutine is doing so. It releases mu meanwhile.
func (w *wire) post(mu *sync.Mutex) {
	for !w.posting.Load() && w.err() == nil {
		var first *cm.Op
		for next, n := &first, 0; n < min(max(w.limits.MaxChain, 1), maxChain) && w.canPost(); n++ {
			*next = w.nextMessage()
			next = &(*next).Next
		}
		if first == nil {
			return
		}
		w.posting.Store(true)
		mu.Unlock()
		w.check(w.id.Post(first))
		mu.Lock()
		w.posting.Store(false)
	}
}

func (w *wire) canPost() bool {
	receives := depth - int64(w.posted-w.acked)
	if w.listens && w.opened == 0 || w.peerFeatures&featureEarly == 0 && (receives < 1 || receives == 1 && !w.reportDue()) {
		return false
	}
	return w.posted < w.sealed || w.filled > 0 || w.reportDue() && w.hasBuffer()
}

func (w *wire) nextMessage() *cm.Op {
	if w.posted == w.sealed {
		w.seal()
	}
	b := &w.out[w.posted%sendBuffers]
	binary.LittleEndian.PutUint64(b.bytes, w.consumed)
	w.posted++
	w.reported, w.offered, b.op.Next = w.consumed, b.end, nil
	return &b.op
}

// check fails the wire if the transport underneath has declined a transfer.
func (w *wire) check(err error) {
	switch {
	case err == nil:
	case err == cm.ErrDisconnected: //nolint:errorlint // a wrapped one has more to say
		w.fail(link.ErrPeerGone)
	case errors.Is(err, cm.ErrLimit): // from a connection's own Post, that would mean "try again"
		w.fail(fmt.Errorf("%w: the device declined a message: %s", cm.ErrDisconnected, err.Error()))
	default:
		w.fail(err)
	}
}

func (w *wire) Input(_ int, mu *sync.Mutex) ([]byte, error) {
	for polled := false; len(w.input) == 0; {
		ended := w.err() // first, so that no last message is missed
		w.repost(mu)
		switch {
		case w.opened < w.arrived.Load():
			if err := w.open(); err != nil {
				return nil, err
			}
			w.post(mu)
		case ended == nil && !polled && w.polled.Load():
			polled = true
			mu.Unlock()
			w.poller.Poll()
			mu.Lock()
		default:
			return nil, ended
		}
	}
	return w.input, nil
}

// repost follows the last frame of the messages that are opened. It releases mu meanwhile.
func (w *wire) repost(mu *sync.Mutex) {
	if w.consumed == w.opened {
		return
	}
	op := &w.in[w.consumed%depth].op
	mu.Unlock()
	w.check(w.id.Post(op))
	mu.Lock()
	w.consumed++
	w.post(mu)
}

func (w *wire) open() error {
	b := &w.in[w.opened%depth]
	w.opened++
	if b.n < messageHeader {
		return link.BadInput("message")
	}
	acked := binary.LittleEndian.Uint64(b.op.Buf)
	if acked < w.acked || acked > w.posted {
		return link.BadInput("count of messages")
	}
	w.acked, w.input = acked, b.op.Buf[messageHeader:b.n]
	return nil
}

func (w *wire) Consume(n int) { w.input = w.input[n:] }

func (w *wire) Watch(ctx context.Context, ready func()) {
	for ctx.Err() == nil {
		ready()
		select {
		case <-w.wake:
		case <-ctx.Done():
		}
	}
}

func (w *wire) Disarm() { w.polled.Store(true) }

func (w *wire) Arm() (pending bool) {
	if wasPolled := w.polled.Swap(false); wasPolled {
		w.poller.Rest()
	}
	w.notice()
	pending = w.flushed != w.left || len(w.input) > 0 || w.consumed < w.arrived.Load() || w.err() != nil
	w.flushed = w.left
	return pending
}

func (w *wire) Unconfirmed() int { return -1 }

func (w *wire) Tend() (again bool, err error) { return false, nil }

func (w *wire) Close() (link.Reach, error) {
	defer w.users.done()
	w.id.Destroy()
	reach := link.Reach{Most: w.offered}
	if w.memory == nil {
		return reach, nil
	}
	// The transport underneath may refer to w for as long as its connection lingers.
	w.in, w.out, w.input = [depth]recvBuffer{}, [sendBuffers]sendBuffer{}, nil
	return reach, w.memory.Close()
}
