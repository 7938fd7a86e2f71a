//go:build rdma && linux && cgo

package rdmacm

import (
	"errors"
	"net/netip"
	"sync"

	"github.com/wv/wv/cm"
)

// phase only moves forward, and from any phase to ending.
//
//	idle -> resolving -> resolved -> connecting -> [replied ->] connected -> ending -> ended
//	                     requested -> accepting ->              connected -> ...
//
// Only InfiniBand and RoCE have replied.
type phase uint8

const (
	idle phase = iota
	resolving
	resolved
	connecting
	replied
	requested
	accepting
	connected
	ending // the device may still hold buffers
	ended  // every transfer is complete, and the sink has been dropped
)

// id is one connection. Its kernel id comes with the first call that needs one, and
// its queue pair with Connect or Accept. See end.go for how they go.
type id struct {
	transport *transport
	serial    serial

	// device is held for the slow calls that make, move and destroy the queue pair,
	// and never while waiting for a peer. No reader takes it.
	device    sync.Mutex
	queue     *completionQueue // of qp; set once, with both locks held
	inbox     inbox
	attention attention

	confirming sync.Once // overlapping Disconnects share one wait

	mu     sync.Mutex // held while calling the sink
	sink   cm.Sink
	phase  phase
	kernel cmID    // only the dialer replaces it before Destroy
	qp     verbsQP // written with both locks held

	destroyed     bool // the kernel id is to be closed
	owesAnswer    bool // the handshake's last step so far was the peer's
	awaiting      bool // the kernel owes an event, and closing its id before that would block or lose a message
	marked        bool // the request asks for a mailbox
	notified      bool // the kernel has been told of a message that came before the RTU
	established   bool // the sink has been told so
	peerGone      bool // the kernel has reported the end, so no DREQ is due
	local, remote netip.AddrPort
	reads         readDepths
	bound         netip.AddrPort // by Bind; fixed from Resolve on
	dialer        *dialer        // while it runs

	recvs, sends workQueue
	attached     *attachment // in place of recvs; fixed once the handshake or its end has begun
	own          workQueue   // the transport's; they share the device's send queue
	requests     []request   // scratch space for one post
	mailbox      mailbox     // its memory comes and goes with qp
	windows      windows
	delivery     delivery
	siw          siwState
	liveness     liveness

	initialised bool  // qp takes receives
	halted      bool  // the device has failed a transfer, and will do no more
	fault       error // what it gave as the reason
	alarm       error // what an event gave as the reason, which is often vaguer
	cause       error // why the connection ended; nil if in order
	silent      bool  // this side ended it, so no event is due
}

func (t *transport) NewID(sink cm.Sink) (cm.ID, error) {
	id := &id{transport: t, sink: sink, reads: t.readDepths()}
	if t.iwarp && t.readsIn >= markedReads.in && t.readsOut >= markedReads.out {
		id.reads, id.marked = markedReads, true
	}
	if err := t.add(id); err != nil {
		return nil, err
	}
	return id, nil
}

func (t *transport) add(id *id) error {
	id.inbox.work.Func = id.handleInbox
	return t.enrol(func(s serial) { id.serial, t.ids[s] = s, id })
}

func (t *transport) readDepths() readDepths {
	return readDepths{in: min(t.readsIn, maxReads), out: min(t.readsOut, maxReads)}
}

// On a device no message waits at its receiver, so there is no stream, and no flow to show.
func (id *id) RecvStream(cm.Inbox) (cm.Stream, error) { return nil, errors.ErrUnsupported }
func (id *id) Flow() cm.Flow                          { return cm.Flow{} }

// event needs id.mu.
func (id *id) event(kind cm.EventKind, data []byte) cm.Event {
	return cm.Event{Kind: kind, Data: data, Local: netAddr(id.local), Remote: netAddr(id.remote)}
}

// establish starts the data path. It needs id.mu.
func (id *id) establish(data []byte) {
	passive := id.phase == accepting
	id.phase, id.established, id.owesAnswer = connected, true, false
	data = id.exchangeKeys(passive, data)
	id.sink.Event(id.event(cm.EventEstablished, data))
	if id.transport.racyHandshake {
		id.siw.start(passive)
	}
	id.liveness.active = true
	id.transport.keepAlive.schedule()
	id.advance()
}
