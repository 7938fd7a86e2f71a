package endpoint_test

import (
	"context"
	"net"
	"slices"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// This file is the model's part for batches, the port and receive pools.

type modelPool struct {
	*endpoint.RecvPool
	closed   bool
	taken    int // buffers
	messages []modelArrival
}

type modelArrival struct {
	endpoint.Message
	data     []byte
	released bool
}

// batch uses the endpoint's one batch again, so the request of its last Post is forgotten.
func (m *model) batch(t *rapid.T, e *modelEnd) {
	if e.batch == nil {
		e.batch = e.ep.NewBatch()
	}
	var messages [][]byte
	for range rapid.IntRange(1, 3).Draw(t, "messages") {
		if e.peer != nil && e.peer.ep != nil && rapid.IntRange(0, 5).Draw(t, "receive") < 5 {
			m.recv(t, e.peer)
		}
		messages = append(messages, m.drawMessage(t))
	}
	if m.wouldBeHeld(e, len(messages)) {
		return
	}
	m.requests = slices.DeleteFunc(m.requests, func(r *modelRequest) bool { return r == e.posted })
	peer := e.peer
	invalidates := peer != nil && len(peer.grants) > 0 && rapid.Bool().Draw(t, "invalidates")
	for i, data := range messages {
		if invalidates && i == 0 {
			e.batch.SendInvalidate(peer.grants[0].Remote().Key, data)
		} else {
			e.batch.Send(data[:len(data)/2], data[len(data)/2:])
		}
	}
	refused := rapid.IntRange(0, 5).Draw(t, "refused") == 5
	if refused {
		e.batch.Write([]byte("no room"), cm.Remote{})
	}
	e.posted = m.expect(e, e.batch.Post(), nil)
	if refused && e.state == endpoint.Connected {
		e.posted.want = cm.ErrAccess
	}
	for i := 0; i < len(messages) && e.posted.want == nil; i++ {
		e.posted.want = e.deliver(messages[i])
		if invalidates && i == 0 && e.posted.want == nil {
			peer.endGrant()
		}
	}
}

func (m *model) checkPort(t *rapid.T) {
	for c := make([]irp.Completion, 1); ; {
		if _, err := m.port.Wait(cancelled(), c); err != nil {
			return
		}
		r := m.tagged[c[0].Tag]
		r.completions++
		require.Equal(t, r.req.Err(), c[0].Err)
		require.Equal(t, r.req.N(), c[0].N)
	}
}

func (m *model) recvFrom(t *rapid.T, e *modelEnd) {
	switch err := e.ep.RecvFrom(e.host.pool.RecvPool); {
	case e.state != endpoint.Idle && e.state != endpoint.Requested:
		matches(t, e.refusal(), err)
	case e.pooled || len(e.recvs) > 0:
		matches(t, endpoint.ErrState, err)
	case e.host.pool.closed:
		matches(t, net.ErrClosed, err)
	default:
		require.NoError(t, err)
		e.pooled = true
	}
}

// checkPools takes all that has arrived, and looks again at each message that is not released.
func (m *model) checkPools(t *rapid.T) {
	for _, h := range m.hosts {
		got, err := h.pool.Next(cancelled())
		for ; err == nil; got, err = h.pool.Next(cancelled()) {
			e := m.ends[slices.IndexFunc(m.ends, func(e *modelEnd) bool { return e.ep == got.Endpoint })]
			require.NotEmpty(t, e.arrivals, "the pool gave too much")
			require.Equal(t, e.arrivals[0] == nil, got.Ended)
			if got.Ended {
				matches(t, e.cause, got.Err)
			} else {
				h.pool.messages = append(h.pool.messages, modelArrival{Message: got, data: e.arrivals[0]})
			}
			e.arrivals = e.arrivals[1:]
		}
		matches(t, map[bool]error{false: context.Canceled, true: net.ErrClosed}[h.pool.closed], err)
		for _, a := range h.pool.messages {
			if !a.released {
				require.Equal(t, a.data, a.Bytes)
			}
		}
	}
	for i, e := range m.ends {
		require.Empty(t, e.arrivals, "endpoint %d", i)
	}
}

func (m *model) release(t *rapid.T, h *modelHost) {
	all := h.pool.messages
	if len(all) == 0 {
		t.Skip("no message yet")
	}
	a := &all[len(all)-1-rapid.IntRange(0, len(all)-1).Draw(t, "message, newest first")]
	if a.released {
		matches(t, endpoint.ErrState, a.Release())
		return
	}
	require.NoError(t, a.Release())
	a.released = true
	h.pool.taken--
}

func (m *model) closePool(t *rapid.T, h *modelHost) {
	require.NoError(t, h.pool.Close())
	h.pool.closed = true
	for _, e := range m.ends {
		if e.host == h && e.pooled {
			e.hangUp(cm.ErrDisconnected)
		}
	}
}
