package mux_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

func TestAPlainClientIsToldWhy(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		err := w.dial(w.plain(), serverAddr)
		require.ErrorAs(w, err, new(*cm.RejectError))
		assert.ErrorContains(w, err, `"this is a mux listener: connect through mux.Driver"`)
		assert.Zero(w, w.server.Stats().Endpoints)
		assert.Zero(w, w.links())
	})
}

func TestAnotherVersionIsToldThisOne(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		_, err := w.plain().Dial(w.Context(), serverAddr, cm.Params{PrivateData: []byte("wv mux?\x02")})
		assert.ErrorContains(w, err, `"wv mux-\x01"`)
	})
}

func TestAnAnswerThatIsNoListenersNamesTheCause(t *testing.T) {
	const plain = "the server is no mux listener"
	for _, c := range []struct {
		accepts    bool
		data, want string
	}{
		{true, "", plain},
		{true, requestHello, plain}, // an echo
		{false, "go away", plain},
		{false, "wv mux-\x02", "the listener has version 2 of mux's protocol, and this side has version 1"},
		{true, "wv mux+\x01\xff\xff\xff\xff", "bad hello"},
		{false, acceptHello, "bad hello"},
	} {
		inWorld(t, mux.Driver{}, func(w *world) {
			raw := w.rawServer()
			_, connect := w.call(w.client.Provider, rawAddr)
			if ep := raw.take(); c.accepts {
				ep.Accept(cm.Params{PrivateData: []byte(c.data)})
			} else {
				require.NoError(w, ep.Reject([]byte(c.data)))
			}
			require.ErrorIs(w, result(connect), cm.ErrProtocol)
			assert.ErrorContains(w, connect.Err(), c.want)
		})
	}
}

func TestASilentClientLosesItsLink(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		require.NoError(w, w.rawClient().NotifyDisconnect().Wait(w.Context()))
	})
}

// badMessages are for a link whose connection 1 is established.
var badMessages = map[string][]byte{
	"short message":       {0, 0, 0},
	"acknowledgement":     message(1000),
	"short frame":         message(0, frame{kind: status, number: 1})[:39],
	"unknown kind":        message(0, frame{kind: 10, number: 1}),
	"flags":               message(0, frame{kind: send, last: 16, number: 1}),
	"short payload":       message(0, frame{kind: send, number: 1, payload: 10})[:49],
	"a mark with payload": message(0, frame{kind: status, number: 1, payload: 1}),
	"long private data":   message(0, frame{kind: request, number: 2, payload: 509}),
	"unknown connection":  message(0, frame{kind: send, number: 2}),
	"request out of turn": message(0, frame{kind: request, number: 3}),
	"request again":       message(0, frame{kind: request, number: 1}),
	"second answer":       message(0, frame{kind: accept, number: 1}),
	"data before Accept":  message(0, frame{kind: request, number: 2}, frame{kind: send, number: 2}),
	"too much credit":     message(0, frame{kind: credit, number: 1, offset: 1 << 40}),
	"beyond the credit":   message(0, frame{kind: send, number: 1, payload: 32<<10 + 1}),
	"empty beyond it":     message(0, slices.Repeat([]frame{{kind: send, last: 1, number: 1}}, 1025)...),
	"retirements":         message(0, frame{kind: retire, number: 1}, frame{kind: retire, number: 1}),
}

// eachRawPeer runs test on a link with one connection, whose peer is the client and then the
// server. A second link, with the same provider at one end, must come through unharmed.
func eachRawPeer(t *testing.T, test func(w *world, raw *rawPeer, victim *endpoint.Endpoint)) {
	for _, newPeer := range []func(*world) *rawPeer{(*world).rawClient, (*world).rawServer} {
		inWorld(t, mux.Driver{}, func(w *world) {
			active, passive := w.connect()
			raw := newPeer(w)
			test(w, raw, raw.connect())
			raw.Free()
			w.works(active, passive)
		})
	}
}

func TestABadMessageEndsItsLinkAndNoOther(t *testing.T) {
	for name, bad := range badMessages {
		t.Run(name, func(t *testing.T) {
			eachRawPeer(t, func(w *world, raw *rawPeer, victim *endpoint.Endpoint) {
				raw.sendBytes(bad)
				assert.ErrorIs(w, victim.NotifyDisconnect().Wait(w.Context()), cm.ErrProtocol)
				assert.Equal(w, endpoint.Disconnected, raw.State())
			})
		})
	}
}

func TestABadSegmentEndsOnlyItsConnection(t *testing.T) {
	for _, bad := range []frame{
		{kind: send, offset: 1}, {kind: readResponse}, {kind: write, key: 1, payload: 1}, {kind: terminate},
		{kind: atomicRequest, payload: 1}, {kind: atomicResponse}, {kind: atomicRequest, last: 1, payload: 52},
		{kind: send, last: 1 | 4, payload: 7}, // immediate data
		{kind: send, last: 1 | 8, key: 2},     // with Invalidate
	} {
		eachRawPeer(t, func(w *world, raw *rawPeer, victim *endpoint.Endpoint) {
			bad.number = 1
			raw.send(bad, bad)
			err := result(victim.NotifyDisconnect())
			assert.True(w, errors.Is(err, cm.ErrProtocol) || errors.Is(err, cm.ErrAccess), err)
			assert.Equal(w, endpoint.Connected, raw.connect().State())
		})
	}
}

// The request would take that credit to its next link, and end that by using it.
func TestCreditForAnUnansweredRequestIsBadInput(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		raw := w.rawServer()
		raw.connect()
		_, connect := w.call(w.client.Provider, rawAddr)
		raw.send(frame{kind: credit, number: 2, offset: 1}, frame{kind: retire, number: 1})
		assert.ErrorIs(w, result(connect), cm.ErrProtocol)
	})
}

func TestAClientThatIgnoresMaxConnectionsLosesItsLink(t *testing.T) {
	inWorld(t, mux.Driver{MaxConnections: 1}, func(w *world) {
		raw := w.rawClient()
		victim := raw.connect()
		raw.send(frame{kind: request, number: 2}, frame{kind: request, number: 3})
		assert.ErrorContains(w, result(victim.NotifyDisconnect()), "MaxConnections")
	})
}

// FuzzMessages gives two messages to a link whose connection has transfers of each kind under way.
// Nothing may panic, hang or leak, and every request must complete once the peer has gone.
func FuzzMessages(f *testing.F) {
	good := message(1,
		frame{kind: send, number: 1, payload: 3}, frame{kind: send, last: 1, number: 1, offset: 3, payload: 3},
		frame{kind: readResponse, last: 1, number: 1, key: 1, payload: 8}, frame{kind: readRequest, number: 1},
		frame{kind: credit, number: 1, offset: 100}, frame{kind: status, number: 1, offset: 1 << 32})
	for _, bad := range badMessages {
		f.Add(good, bad[:min(len(bad), 200)])
	}
	for _, kind := range []byte{atomicRequest, atomicResponse, end, endAsking, terminate, accept, reject, refuse, retire} {
		f.Add(message(0, frame{kind: request, number: 2}), message(0, frame{kind: kind, number: 2}))
		f.Add(message(0, frame{kind: kind, number: 1}), message(0, frame{kind: kind, number: 2}))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		eachRawPeer(t, func(w *world, raw *rawPeer, victim *endpoint.Endpoint) {
			reqs := []*irp.Request{
				victim.Recv(make([]byte, 8)), victim.Send(make([]byte, 8)),
				victim.Read(make([]byte, 8), cm.Remote{Len: 8, Key: 1}), victim.Send(make([]byte, 40<<10)), victim.Flush(),
			}
			if raw.listener != nil {
				_, connect := w.call(w.client.Provider, rawAddr)
				reqs = append(reqs, connect)
			}
			raw.sendBytes(first)
			raw.sendBytes(second)
			raw.Free()
			if raw.listener != nil {
				require.NoError(w, raw.listener.Close())
			}
			for _, req := range reqs {
				require.NotErrorIs(w, result(req), irp.ErrPending)
			}
		})
	})
}
