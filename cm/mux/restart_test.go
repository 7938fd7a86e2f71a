package mux_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/sim"
)

func TestAServerThatStopsWaitsForANewLinksFirstRequest(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		slow := w.client.nic.Hold(sim.Post)
		_, connect := w.call(w.client.Provider, serverAddr)
		stopped := shutDown(w.Context(), w.server.Provider)
		require.Empty(w, stopped)
		w.startServer()
		slow.Clear()
		w.accept()
		w.succeed(connect)
		require.NoError(w, <-stopped)
	})
}

func TestARequestThatItsLinkNeverSentIsRefused(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		slow := w.client.nic.Hold(sim.Establish)
		_, connect := w.call(w.client.Provider, serverAddr)
		w.server.nic.Kill()
		slow.Clear()
		require.ErrorIs(w, result(connect), cm.ErrRefused)
	})
}
