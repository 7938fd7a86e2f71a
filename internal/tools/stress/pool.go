package stress

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// inbox is what a receive pool has given for one end. Only the pool's goroutine changes it.
type inbox struct {
	due      []int         // the peer's Sends that are still to come, by their places in its plan
	after    int           // the place of the last that came
	complete chan struct{} // closed when none is due
	account  account       // as far as the pool has told
	ended    bool
}

// openPool makes one pool for those of a host's ends that want it. Where messages can wait it
// is small, and otherwise it has a buffer for each.
func (r *round) openPool(h *host, ends []*end) {
	ends = slices.DeleteFunc(ends, func(e *end) bool { return !e.pooled || !h.Limits().RecvPools })
	if len(ends) == 0 {
		return
	}
	count, size := 1, 1
	for _, e := range ends {
		e.inbox = &inbox{complete: make(chan struct{})}
		for i, t := range e.peer.transfers {
			if t.kind == cm.OpSend {
				e.inbox.due, count, size = append(e.inbox.due, i), count+1, max(size, len(t.data))
			}
		}
		if len(e.inbox.due) == 0 {
			close(e.inbox.complete)
		}
	}
	if h.Limits().EarlyMessages {
		count = min(count, pick(r.rng, 1, 2, 8))
	}
	var err error
	if h.pool, err = h.NewRecvPool(count, size); r.ok(err) {
		h.serving.Go(func() { r.servePool(h) })
	}
}

func (r *round) closePool(h *host) {
	if h.pool != nil {
		r.ok(h.pool.Close())
	}
}

func (r *round) servePool(h *host) {
	for {
		m, err := h.pool.Next(context.Background())
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				r.fail("the pool failed by itself: %w", err)
			}
			return
		}
		if e, ok := h.members.Load(m.Endpoint); ok {
			e.(*end).arrive(m)
		} else {
			r.fail("the pool gave a message of an endpoint that does not use it")
		}
		poison(m.Bytes)
		r.ok(m.Release())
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
	case in.ended:
		e.fail("the pool gave more after the end")
	case m.Ended:
		in.ended, in.account.EndedNil = true, m.Err == nil
		in.account.noteEnd(m)
	case len(in.due) == 0:
		e.fail("a message too many from the pool")
	default:
		if !bytes.Equal(m.Bytes, e.peer.transfers[in.due[0]].data) {
			e.fail("wrong data in message %d from the pool, of %d bytes", in.account.Received, len(m.Bytes))
		}
		e.checkInfo(m.Info, &e.peer.transfers[in.due[0]])
		if !e.holds(e.peer.transfers[in.after:in.due[0]]) {
			e.fail("a write was not in place when a later send arrived")
		}
		e.round.counts.Pooled.Add(1)
		e.round.counts.Transfers.Add(1)
		e.round.counts.Bytes.Add(int64(len(m.Bytes)))
		in.after, in.due = in.due[0], in.due[1:]
		in.account.Received++
		if len(in.due) == 0 {
			close(in.complete)
		}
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
