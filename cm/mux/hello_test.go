package mux_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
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

// A client of any version makes an error that names both versions of such a refusal.
func TestAnotherVersionIsToldThisOne(t *testing.T) {
	for _, hello := range []string{"wv mux?\x01", "wv mux?\x03\x00\x00\x00\x00"} {
		inWorld(t, mux.Driver{}, func(w *world) {
			_, err := w.plain().Dial(w.Context(), serverAddr, cm.Params{PrivateData: []byte(hello)})
			assert.ErrorContains(w, err, `"wv mux-\x02"`)
			assert.Zero(w, w.links())
			assert.ErrorContains(w, w.server.RecentFailures()[0].Err, "has another version")
		})
	}
}

func TestUnknownFeaturesAreIgnored(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		ep, err := w.plain().Dial(w.Context(), serverAddr, cm.Params{PrivateData: []byte("wv mux?\x02\xff\xff\xff\xfemore")})
		require.NoError(w, err)
		assert.Equal(w, directAcceptHello, string(ep.PrivateData()[:len(directAcceptHello)]))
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
		{false, "wv mux-\x01", "the listener has version 1 of mux's protocol, and this side has version 2"},
		{false, acceptHello, "bad hello"},
	} {
		inWorld(t, mux.Driver{}, func(w *world) {
			request, connect := w.callPlainServer()
			if c.accepts {
				request.Accept(cm.Params{PrivateData: []byte(c.data)})
			} else {
				require.NoError(w, request.Reject([]byte(c.data)))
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
