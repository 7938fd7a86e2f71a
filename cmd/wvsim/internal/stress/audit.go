package stress

import (
	"errors"

	"github.com/wv/wv/cm"
)

// audit runs when the providers are closed, and so every request has its result.
func (r *round) audit() {
	for _, e := range r.actives {
		e.audit()
		e.peer.audit()
	}
	var up, down []flow
	for _, e := range r.actives {
		up, down = append(up, e.flow()), append(down, e.peer.flow())
	}
	checkFlows(&r.Failures, up, r.client.closing, r.server.closing)
	checkFlows(&r.Failures, down, r.server.closing, r.client.closing)
	for _, e := range r.actives {
		if e.undisturbed() && e.peer.undisturbed() {
			e.auditSuccess()
			e.peer.auditSuccess()
		}
	}
}

// undisturbed reports whether nothing untimely has been done to this end.
func (e *end) undisturbed() bool {
	return e.mishap.call == nothing && !e.host.closedEarly.Load() && !e.round.faulty
}

func (e *end) audit() {
	if e.revoked && !poisoned(e.memory) {
		e.fail("a region was written after its Close")
	}
	if e.port != nil {
		e.auditPort()
	}
	for _, req := range e.requests {
		req.settle(req.Err())
		if !poisoned(req.buf) {
			e.fail("the buffer of a %v was written after its completion", req.kind)
		}
	}
	if e.host == &e.round.client && e.connected() {
		e.round.counts.Connections.Add(1)
	}
	e.checkOrder(e.requests)
	poolEndedNil := e.inbox != nil && e.inbox.end != nil && e.inbox.end.Err == nil && e.connected()
	e.note(func(r *record) { r.EndedNil = poolEndedNil || e.ended != nil && e.ended.result == nil })
}

func (e *end) connected() bool { return e.handshake != nil && e.handshake.result == nil }

// checkOrder checks that nothing succeeded behind a Send or Write that failed.
func (e *end) checkOrder(requests []*request) {
	var hole *request
	for _, req := range requests {
		switch {
		case req.transfer == nil || req.kind == cm.OpRecv:
		case req.result == nil && hole != nil:
			e.fail("a hole: a %v succeeded behind a %v that gave: %w", req.kind, hole.kind, hole.result)
			return
		case req.result != nil && (req.kind == cm.OpSend || req.kind == cm.OpWrite):
			hole = req
		}
	}
}

// flow describes what this end has sent.
func (e *end) flow() flow {
	limits := e.host.Limits()
	from := e.account
	if limits.HidesBadInvalidation {
		from = e.withoutRefusedInvalidation()
	}
	return flow{
		name:   e.name,
		from:   from,
		to:     e.peer.account,
		owed:   e.peer.undisturbed() && !e.host.closedEarly.Load() && !limits.MayLoseLastSends,
		calm:   e.undisturbed() && e.peer.undisturbed(),
		masked: limits.HidesFaults || limits.HidesCrashes && e.round.faulty,
	}
}

// auditSuccess checks that a connection which nothing disturbed did all its work.
func (e *end) auditSuccess() {
	switch {
	case e.setUp != nil:
		e.fail("failed for no reason: %w", e.setUp)
	case e.handshake == nil:
	case e.host == &e.round.client && e.peer.ep == nil && e.round.unlistenedEarly():
	case e.peer.rejects:
		if rejected, ok := errors.AsType[*cm.RejectError](e.handshake.result); ok {
			e.checkGreeting(rejected.Data)
		} else {
			e.fail("a rejected connect gave: %w", e.handshake.result)
		}
	default:
		if e.inbox != nil && e.inbox.due > 0 {
			e.fail("%d messages never came from the pool", e.inbox.due)
		}
		for _, req := range e.requests {
			if req.result != nil && (req.transfer != nil || req == e.handshake) {
				e.fail("failed for no reason: %w", req.result)
			}
		}
	}
}

func (r *round) unlistenedEarly() bool {
	for _, e := range r.actives {
		if e.mishap.call == closeListener || e.peer.mishap.call == closeListener {
			return true
		}
	}
	return false
}
