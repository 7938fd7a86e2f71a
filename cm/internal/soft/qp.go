// Package soft is what the transports without a NIC share: the queue pair, receive pools and
// the handshake.
//
// A [QP] turns transfers into segments and back, checks keys and bounds, keeps the order, and
// flushes when the connection ends. It does no I/O and starts no goroutine. A link gives the
// segments its wire's format, and moves them:
//
//	for qp.Pending() && qp.Next(&s, room, minBorrowed) {
//		transmit(&s)
//	}
//	qp.Sent(true)
//
// and on the other side calls Deliver with each. After any call the link looks at
// Pending, for more to send, and Closed. It makes one call at a time.
//
// Once the queue pair is closed, the link sends its LastSegments. While it is Unsettled,
// the link goes on calling Deliver, and in the end Confirm or Abandon.
package soft

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/fifo"
)

// Limits that all software transports share.
const (
	// queueDepth is what users may size their queues by. Post takes any number.
	queueDepth           = 4096
	maxMessage           = math.MaxInt32
	maxChain, maxBuffers = 1024, 1024
)

// Config ties a queue pair to its link.
type Config struct {
	Sink   cm.Sink // gets EventEnded and EventSettled; other events are the link's to send
	Domain *Domain
	// Early makes a message wait for a receive instead of ending the connection.
	Early bool
	// CompletesEarly is the field of [cm.Limits].
	CompletesEarly bool
	// Credited says that the link bounds early messages by itself, so Deliver takes them all.
	Credited bool
	// Peer is kept up to date by Deliver.
	Peer Peer
	// It is Full with MaxEarly bytes of early messages, or if that is 0 with 256 KiB.
	MaxEarly int32
	// Account counts the memory that is kept for the peer, unless it is nil. It is set before the
	// first segment.
	Account *cm.Account
	// Copy, if set, replaces copy for filling the room of Next.
	Copy func(dst, src []byte) int
}

// QP is one end of a connection. Set its Config before use.
type QP struct {
	Config
	*traffic          // nil until there is some, so that a bare handshake stays small
	member   *member  // nil unless the receives are a pool's
	inbox    cm.Inbox // nil unless the messages are a stream's

	inbound, outbound         int // read depths
	started, closed, reported bool
	disconnected              bool // at this side's wish
	peerEnded, peerDone       bool
	// SendsHeld keeps Sends from Next, for want of credit. Responses then pass them, even within a
	// message. The end of a stream is never held.
	SendsHeld bool
	// ReadsHeld does the same for Reads, atomics and the probes of flushes.
	ReadsHeld bool
	// AllHeld does so for the whole send queue.
	AllHeld bool
	cause   error // why it closed; nil if in order
}

// traffic is the state of a connection's transfers.
type traffic struct {
	// The send queue. Of its first transfers, issued have left through Next, and
	// handed of those are confirmed by Sent.
	sends                fifo.Queue[*cm.Op]
	issued, handed       int
	sendOffset           int    // how much of transfer number issued has left
	sendRest             []byte // what is left of its current buffer
	sendBuffer, sendLeft int    // how many of its further buffers are begun, and its bytes to go
	reads                fifo.Queue[*cm.Op]
	answered             int      // how many Reads and atomics in sends have had their responses
	retired              uint64   // how many transfers have left sends
	flushes              *flushes // nil before the first
	readOffset           int      // how much of the oldest read has arrived
	responses            fifo.Queue[request]
	delivery             delivery

	recvs      fifo.Queue[*cm.Op]
	recvOffset int // how much of the current message has arrived
	early      early
	inflow     inflow
	midSend    bool // a Send has partly arrived
	midWrite   bool

	behindSince time.Duration // see Flow
	recalled    int           // the bytes of copies that Recall has made

	windows         map[uint32]*window
	region          *region // the last that the peer has named
	sendIn, writeIn uint32  // how many have arrived, apart from empty Writes

	told  uint64 // the counts in the last mark
	fault Fault  // to tell the peer

	// The sender's flags are here, where they need no padding.
	lent        bool // the link has not yet called Sent for what Next gave it
	respond     bool // it is a response's turn, or one is partly sent
	midResponse bool // one is partly sent
	statusDue   bool
	midBatch    bool  // the last transfer that was handed over is Continued
	pins        uint8 // see Pin
}

func (q *QP) expectTraffic() {
	if q.traffic == nil {
		q.traffic = new(traffic)
	}
}

// Limits returns l with what holds on every software transport.
func Limits(l cm.Limits) cm.Limits {
	l.QueueDepth, l.MaxChain, l.MaxBuffers, l.RecvPools = queueDepth, maxChain, maxBuffers, true
	l.MaxMessage = cmp.Or(l.MaxMessage, maxMessage)
	l.Grants, l.SendInvalidate, l.Atomics, l.MaxImmediate = true, true, true, cmp.Or(l.MaxImmediate, math.MaxUint64)
	l.MaxUnregistered = l.MaxMessage
	return l
}

// Start lets the queue pair send, with the given numbers of Reads that the peer
// and this side may have outstanding.
func (q *QP) Start(inbound, outbound int) {
	q.started, q.inbound, q.outbound = true, inbound, outbound
}

// Post implements [cm.ID.Post].
func (q *QP) Post(op *cm.Op) error {
	q.expectTraffic()
	switch {
	case op.Kind == cm.OpRecv && (!q.closed || q.early.messages.Len() > 0 || q.pins > 0):
		q.recvs.Push(op)
		if !q.early.isEmpty() {
			q.receiveEarly()
		}
		return nil
	case q.closed && q.pins == 0 && (!q.lent || op.Kind == cm.OpRecv): // Otherwise it fails in its turn.
		return q.Err()
	case !q.started:
		return fmt.Errorf("%v before the connection is established", op.Kind)
	}
	for op := op; op != nil && q.outbound == 0; op = op.Next {
		if fetches(op) || op.Kind == cm.OpFlush {
			return fmt.Errorf("%w: the peer serves no reads or atomics: %w", cm.ErrLimit, errors.ErrUnsupported)
		}
	}
	for ; op != nil; op = op.Next {
		if op.Kind == cm.OpFlush {
			q.postFlush(op)
		} else {
			q.sends.Push(op)
		}
	}
	return nil
}

// Closed reports whether the connection has ended, for any reason.
func (q *QP) Closed() bool { return q.closed }

// Err returns what transfers fail with once the queue pair is closed.
func (q *QP) Err() error { return cmp.Or(q.cause, cm.ErrDisconnected) }

// Failed reports whether the queue pair has closed with a fault that the peer is to be told.
func (q *QP) Failed() bool { return q.traffic != nil && q.fault != OK }

// Fault returns that fault. The queue pair must have Failed.
func (q *QP) Fault() Fault { return q.fault }

// Release lets go of a closed queue pair's queues. What it knows of delivery stays.
func (q *QP) Release() {
	q.member = nil
	if q.traffic != nil {
		q.sends, q.recvs, q.responses, q.region = fifo.Queue[*cm.Op]{}, fifo.Queue[*cm.Op]{}, fifo.Queue[request]{}, nil
		q.windows = nil
	}
}

// Received reports whether any of the peer's Sends or Writes has come.
func (q *QP) Received() bool { return q.traffic != nil && (q.sendIn != 0 || q.writeIn != 0) }

// Disconnect closes the queue pair at this side's wish, and drops early messages. The peer gets a
// Terminate if there is a cause, or a batch has broken off. Borrowed buffers are flushed by Sent,
// all others now.
func (q *QP) Disconnect(cause error) {
	if q.started && !q.closed {
		q.chooseFault(cause)
	}
	if q.traffic != nil {
		q.dropHeld()
	}
	q.reported = q.reported || q.traffic == nil || q.early.dropped == 0
	q.disconnected = true
	q.close(nil)
}

func (q *QP) chooseFault(cause error) {
	if cause == nil && (q.traffic == nil || !q.withinBatch()) {
		return
	}
	q.expectTraffic()
	q.fault = Aborted
	if errors.Is(cause, cm.ErrBadMemory) {
		q.fault = BadMemory
	}
	if q.inbox != nil {
		q.sendIn = 0 // Nobody may have read the stream, so the last mark confirms none of it.
	}
}

// End closes the queue pair because the peer has gone: in order if cause is nil.
// Whole early messages can still be received.
func (q *QP) End(cause error) {
	if q.closed {
		return
	}
	if cause == nil && q.traffic != nil && (q.midSend || q.midWrite || q.readOffset > 0) {
		cause = fmt.Errorf("the stream ended within a message: %w", io.ErrUnexpectedEOF)
		if q.peerEnded { // It has said so itself, and so has not crashed.
			cause = cmerr.GivenUp(cause)
		}
	}
	q.close(cause)
}

// Fail closes the queue pair and has a Terminate sent.
func (q *QP) Fail(fault Fault) {
	if !q.closed {
		q.expectTraffic()
		q.fault = fault
		q.close(fault.Err())
	}
}

func (q *QP) close(cause error) {
	if !q.closed && q.member != nil {
		q.member.ending = true
		q.refill()
	}
	if !q.closed {
		q.closed, q.cause = true, cause
		q.cutStream()
	}
	if q.traffic == nil {
		q.report(0)
		return
	}
	q.member.stopWaiting()
	if q.early.messages.Len() == 0 {
		q.dropHeld() // part of a message is of no use
	}
	q.flush()
}

// flush fails the transfers of a closed queue pair, and then reports the end.
func (q *QP) flush() {
	if q.pins > 0 {
		q.issued, q.handed = 0, 0 // None may succeed meanwhile.
		return
	}
	for q.recvs.Len() > 0 {
		q.recvs.Pop().Done.Complete(0, q.Err())
	}
	if q.lent {
		return
	}
	q.issued, q.handed, q.reads = 0, 0, fifo.Queue[*cm.Op]{}
	for q.sends.Len() > 0 {
		complete(q.sends.Pop(), 0, q.Err())
	}
	q.forgetRecalled()
	q.failFlushes()
	q.settle()
	if q.disconnected {
		q.report(int(q.early.dropped))
	} else {
		q.report(q.early.messages.Len())
	}
}

func (q *QP) report(held int) {
	if !q.reported {
		q.reported = true
		q.Sink.Event(cm.Event{Kind: cm.EventEnded, Err: q.cause, Held: held})
	}
}
