package endpoint

import (
	"net"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
)

// single is a Send, Recv, Write or Read that goes straight to a transport with [cm.Limits.PostsAll]. It is the
// short way, for a transfer with sound arguments on a live connection. Any other is a [transfer], and a
// single that fails is accounted for as one.
type single struct {
	op cm.Op
	*ticket
	info  *cm.MessageInfo // the caller's, for a receive
	entry entry           // in outstanding, unless it completes at once
}

// spareSingles have completed. Using them again leaves the collector only the ticket.
var spareSingles = sync.Pool{New: func() any {
	s := new(single)
	s.op.Done, s.entry.single = s, s
	return s
}}

// post starts a transfer of one buffer.
func (q *queue) post(kind cm.OpKind, b []byte, remote cm.Remote, info *cm.MessageInfo) *irp.Request {
	ep := q.ep
	if !q.takesSingle(kind, len(b), remote.Len) {
		t := q.newTransfer()
		t.info = info
		return t.post(&cm.Op{Kind: kind, Buf: b, Remote: remote})
	}
	ticket, s := &ticket{queue: q}, spareSingles.Get().(*single)
	s.op.Kind, s.op.Buf, s.op.Remote, s.ticket, s.info = kind, b, remote, ticket, info
	req := ticket.packet.Start(&ep.callbacks, ticket)
	q.requests.Add(1)
	ep.provider.ledger.Add("request", &ticket.packet)
	if open := ep.gate.Enter(); !open {
		s.Complete(0, net.ErrClosed)
		return req
	}
	if err := ep.id.Post(&s.op); err != nil {
		s.Complete(0, err)
	}
	if kind != cm.OpRecv && ticket.packet.Pending() {
		q.noteOutstanding(ticket, s)
	}
	ep.gate.Leave()
	return req
}

func (q *queue) takesSingle(kind cm.OpKind, size int, remoteSize uint64) bool {
	if q.backlog != nil || q.ep.current() != Connected || q.refused.Load() != nil || q.requests.Load() >= MaxPending {
		return false
	}
	if kind == cm.OpRecv {
		return q.takesReceives()
	}
	return size <= q.ep.provider.limits.MaxMessage && (kind == cm.OpSend || uint64(size) <= remoteSize)
}

// noteOutstanding follows the Post, so s is still the ticket's only if that is pending.
func (q *queue) noteOutstanding(t *ticket, s *single) {
	now := q.ep.provider.now()
	q.mu.Lock()
	if t.packet.Pending() {
		q.outstanding.add(&s.entry, now)
	}
	q.mu.Unlock()
}

// Complete implements [cm.Completer].
func (s *single) Complete(n int, err error) {
	q, kind := s.queue, s.op.Kind
	if s.info != nil && err == nil {
		*s.info = s.op.Info
	}
	if s.op.Info.Invalidated {
		q.noteInvalidation(s.op.Info)
	}
	pushes := kind == cm.OpSend || kind == cm.OpWrite

	q.mu.Lock()
	q.outstanding.remove(&s.entry)
	if err == nil {
		q.done.count(kind, n)
	} else {
		err = disconnected(err)
	}
	if kind == cm.OpRecv && q.ep.current().over() {
		q.ep.receivedAfterEnd(err)
	}
	if err != nil {
		n, err = 0, q.ep.opError(kind.String(), q.ep.transferFailed(s.ticket, pushes, err))
	} else if pushes && !q.sent {
		q.firstSent()
	}
	q.complete(s.ticket, n, err)
	q.mu.Unlock()

	s.op.Buf, s.op.Info, s.ticket, s.info = nil, cm.MessageInfo{}, nil, nil
	spareSingles.Put(s)
}
