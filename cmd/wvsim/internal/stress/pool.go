package stress

import (
	"context"
	"errors"
	"net"
	"slices"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// inbox is what a receive pool has given for one end. Only the pool's goroutine changes it.
type inbox struct {
	due      int           // how many of the peer's Sends are still to come
	complete chan struct{} // closed when none is due
	ended    chan struct{} // closed when the pool has given the connection's end
	end      *endpoint.Message
}

// openPool makes one pool for those of a host's ends that want it. Where messages can wait it
// has few buffers, and otherwise one for each.
func (r *round) openPool(h *host, ends []*end, few int) {
	ends = slices.DeleteFunc(ends, func(e *end) bool { return !e.pooled || !h.Limits().RecvPools })
	if len(ends) == 0 {
		return
	}
	count, size := 1, 1
	for _, e := range ends {
		e.inbox = &inbox{due: countSends(e.peer.transfers), complete: make(chan struct{}), ended: make(chan struct{})}
		if e.inbox.due == 0 {
			close(e.inbox.complete)
		}
		count += e.inbox.due
		for _, t := range e.peer.transfers {
			if t.kind == cm.OpSend {
				size = max(size, len(t.data))
			}
		}
	}
	if h.Limits().EarlyMessages {
		count = min(count, few)
	}
	var err error
	if h.pool, err = h.NewRecvPool(count, size); r.Check(err) {
		h.serving.Go(func() { r.servePool(h) })
	}
}

func (r *round) closePool(h *host) {
	if h.pool != nil {
		r.Check(h.pool.Close())
	}
}

func (r *round) servePool(h *host) {
	for {
		m, err := h.pool.Next(context.Background())
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				r.Failf("the pool failed by itself: %w", err)
			}
			return
		}
		if e, ok := h.members.Load(m.Endpoint); ok {
			e.(*end).arrive(m)
		} else {
			r.Failf("the pool gave a message of an endpoint that does not use it")
		}
		poison(m.Bytes)
		r.Check(m.Release())
	}
}

// joinPool reports whether the end can go on.
func (e *end) joinPool() bool {
	e.host.members.Store(e.ep, e)
	err := e.ep.RecvFrom(e.host.pool)
	if !errors.Is(err, cm.ErrDisconnected) { // which the handshake reports too
		e.setUp = err
	}
	return e.setUp == nil
}

func (e *end) arrive(m endpoint.Message) {
	in := e.inbox
	switch {
	case in.end != nil:
		e.fail("the pool gave more after the end")
	case m.Ended:
		in.end = new(m)
		e.note(func(r *record) { r.noteEnd(m) })
		close(in.ended)
	default:
		sent, behind := e.nextMessage()
		e.checkMessage("from the pool", m.Bytes, m.Info, sent, behind)
		e.note(func(r *record) { r.Received++ })
		e.round.counts.pooled.Add(1)
		e.round.counts.Transfers.Add(1)
		e.round.counts.Bytes.Add(int64(len(m.Bytes)))
		in.due--
		if in.due == 0 {
			close(in.complete)
		}
		e.dawdle()
	}
}

// awaitMessages returns when all have come from the pool, or no more will.
func (e *end) awaitMessages(ctx context.Context) {
	select {
	case <-e.inbox.complete:
	case <-e.ended.Done():
	case <-ctx.Done():
	}
}
