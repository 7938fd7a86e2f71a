// Package swqp is the software queue pair of the transports that have no NIC. It
// turns transfers into DDP segments and back, checks keys and bounds, keeps the
// order, and flushes when the connection ends.
//
// It does no I/O and starts no goroutine. A link moves the segments:
//
//	for n, borrowed := qp.Next(room); n > 0; n, borrowed = qp.Next(room) {
//		transmit(room[:n], borrowed)
//	}
//	qp.Sent(true)
//
// and on the other side calls Deliver with each. After any call the link looks at
// Pending, for more to send, and Closed. It makes every call with Config.Lock held.
package swqp

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/ddp"
	"github.com/wv/wv/internal/fifo"
)

// Limits that all software transports share.
const (
	QueueDepth = 4096
	MaxMessage = math.MaxInt32
	// ReadDepth is how many Reads may be on the wire each way, unless negotiated.
	ReadDepth = 16
)

// How long EventEnded waits for the next receive while early messages are held. It is
// bounded for an application that never receives, and news of a failure is more urgent.
const (
	orderlyEndDelay = 2 * time.Second
	failedEndDelay  = 500 * time.Millisecond
)

// Config ties a queue pair to its link.
type Config struct {
	Lock   sync.Locker // guards the queue pair
	Sink   cm.Sink     // gets EventEnded; other events are the link's to send
	Domain *Domain
	// Early makes a message wait for a receive instead of ending the connection.
	Early bool
	// Copy, if set, replaces copy for filling the room of Next with a Read's response.
	Copy func(dst, src []byte) int
}

// QP is one end of a connection. Set its Config before use.
type QP struct {
	Config
	*traffic // nil until there is some, so that a bare handshake stays small

	inbound, outbound         int // read depths
	started, closed, reported bool
	cause                     error // why it closed; nil if in order
}

// traffic is the state of a connection's transfers.
type traffic struct {
	// The send queue. Of its first transfers, issued have left through Next, and
	// handed of those are confirmed by Sent.
	sends          fifo.Queue[*cm.Op]
	issued, handed int
	sendOffset     int  // how much of transfer number issued has left
	lent           bool // the link has not yet called Sent for what Next gave it
	reads          fifo.Queue[*cm.Op]
	readOffset     int // how much of the oldest read has arrived
	responses      fifo.Queue[ddp.ReadRequest]
	respond        bool // it is a response's turn, or one is partly sent
	nudge          bool

	recvs      fifo.Queue[*cm.Op]
	recvOffset int // how much of the current message has arrived
	early      early
	midSend    bool // a Send has partly arrived
	midWrite   bool

	// The sequence numbers last used in each direction.
	sendOut, sendIn, readOut, readIn uint32

	terminate []byte // to tell the peer
	endTimer  *time.Timer
}

func (q *QP) expectTraffic() {
	if q.traffic == nil {
		q.traffic = new(traffic)
	}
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
	case op.Kind == cm.OpRecv && (!q.closed || q.early.messages.Len() > 0):
		q.recvs.Push(op)
		q.receiveEarly()
		return nil
	case q.closed:
		return q.Err()
	case !q.started:
		return fmt.Errorf("%v before the connection is established", op.Kind)
	case op.Kind == cm.OpRead && q.outbound == 0:
		return fmt.Errorf("%w: the peer serves no reads", cm.ErrLimit)
	}
	q.sends.Push(op)
	return nil
}

// Closed reports whether the connection has ended, for any reason.
func (q *QP) Closed() bool { return q.closed }

// Err returns what transfers fail with once the queue pair is closed.
func (q *QP) Err() error { return cmp.Or(q.cause, cm.ErrDisconnected) }

// Terminate returns the last segment that the link should send, or nil. There is
// one when the peer's input closed the queue pair.
func (q *QP) Terminate() []byte {
	if q.traffic == nil {
		return nil
	}
	return q.terminate
}

// Disconnect closes the queue pair at this side's wish. It drops early messages,
// and no event follows. Borrowed buffers are flushed by Sent, all others now.
func (q *QP) Disconnect() {
	q.reported = true
	if q.traffic != nil {
		q.early.drop()
	}
	q.close(nil)
}

// End closes the queue pair because the peer has gone: in order if cause is nil.
// Whole early messages can still be received.
func (q *QP) End(cause error) {
	if q.closed {
		return
	}
	if cause == nil && q.traffic != nil && (q.midSend || q.midWrite || q.readOffset > 0) {
		cause = fmt.Errorf("the stream ended within a message: %w", io.ErrUnexpectedEOF)
	}
	q.close(cause)
}

// Fail closes the queue pair because of the peer's segment culprit, which may be nil.
func (q *QP) Fail(fault ddp.Fault, culprit []byte) {
	if !q.closed {
		q.expectTraffic()
		q.terminate = ddp.Terminate(fault, culprit)
		q.close(fault.Err())
	}
}

func (q *QP) close(cause error) {
	if !q.closed {
		q.closed, q.cause = true, cause
	}
	if q.traffic == nil {
		q.report(0)
		return
	}
	if q.early.messages.Len() == 0 {
		q.early.drop() // part of a message is of no use
	}
	q.flush()
}

// flush fails the transfers of a closed queue pair, and then reports the end.
func (q *QP) flush() {
	for q.recvs.Len() > 0 {
		q.recvs.Pop().Done.Complete(0, q.Err())
	}
	if q.lent {
		return
	}
	q.issued, q.handed, q.reads = 0, 0, fifo.Queue[*cm.Op]{}
	for q.sends.Len() > 0 {
		q.sends.Pop().Done.Complete(0, q.Err())
	}
	delay := orderlyEndDelay
	if q.cause != nil {
		delay = failedEndDelay
	}
	switch {
	case q.reported || q.early.messages.Len() == 0:
		if q.endTimer != nil {
			q.endTimer.Stop()
		}
		q.report(0)
	case q.endTimer == nil:
		q.endTimer = time.AfterFunc(delay, func() {
			q.Lock.Lock()
			defer q.Lock.Unlock()
			q.report(q.early.messages.Len())
		})
	default:
		q.endTimer.Reset(delay)
	}
}

func (q *QP) report(held int) {
	if !q.reported {
		q.reported = true
		q.Sink.Event(cm.Event{Kind: cm.EventEnded, Err: q.cause, Held: held})
	}
}
