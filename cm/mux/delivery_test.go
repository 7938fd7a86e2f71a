package mux_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/irp"
)

func TestASendThatHasSucceededOutlivesItsProcess(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		active, passive := w.connect()
		stall := w.fabric.Stall()
		send := active.Send([]byte("last"))
		require.ErrorIs(w, result(send), irp.ErrPending, "a copy in the link's buffer is no success")
		stall.Clear()
		require.NoError(w, send.Wait(w.Context()))
		w.client.nic.Kill()
		w.succeed(passive.Recv(make([]byte, 4)))
		assert.ErrorIs(w, result(passive.NotifyDisconnect()), cm.ErrDisconnected, "a crash is no orderly end")
	})
}

func TestWhatArrivedBeforeALinksEndIsReceived(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		active, passive := w.connect()
		synctest.Wait()
		frozen := w.server.nic.Hold(sim.Post)
		for range 3 {
			w.succeed(active.Send(nil))
		}
		w.client.nic.Kill()
		frozen.Clear()
		w.succeed(passive.Recv(nil), passive.Recv(nil), passive.Recv(nil))
	})
}

func TestCloseEndsEveryConnectionInOrder(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		var ends []*irp.Request
		for range 100 {
			active, passive := w.connect()
			w.works(active, passive)
			ends = append(ends, passive.NotifyDisconnect())
		}
		began := time.Now()
		require.NoError(w, w.client.Close())
		assert.Zero(w, time.Since(began))
		w.succeed(ends...)
		assert.Zero(w, w.links())
	})
}

// unconfirmed frees a connection whose message has succeeded, while the server's link is frozen.
func (w *world) unconfirmed() (frozen *sim.Fault) {
	active, _ := w.connect()
	synctest.Wait()
	frozen = w.server.nic.Hold(sim.Post)
	w.succeed(active.Send([]byte("unconfirmed")))
	active.Free()
	synctest.Wait()
	return frozen
}

func TestTheWaitForAFrozenPeer(t *testing.T) {
	for name, c := range map[string]struct {
		wait func(*world, *sim.Fault) error
		took time.Duration
		want error
	}{
		"Close":    {func(w *world, _ *sim.Fault) error { return w.client.Close() }, 5 * time.Second, cm.ErrUndelivered},
		"Shutdown": {func(w *world, _ *sim.Fault) error { return w.client.Shutdown(w.Context()) }, 3 * time.Minute, cm.ErrUndelivered},
		"Shutdown whose context ends": {func(w *world, _ *sim.Fault) error {
			ctx, cancel := context.WithTimeout(w.Context(), time.Second)
			defer cancel()
			return w.client.Shutdown(ctx)
		}, 1100 * time.Millisecond, cm.ErrUndelivered},
		"it goes on": {func(w *world, frozen *sim.Fault) error {
			time.AfterFunc(time.Minute, frozen.Clear)
			return w.client.Shutdown(w.Context())
		}, time.Minute, nil},
		"it dies": {func(w *world, _ *sim.Fault) error {
			time.AfterFunc(time.Minute, w.server.nic.Kill)
			return w.client.Shutdown(w.Context())
		}, time.Minute, cm.ErrUndelivered},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, mux.Driver{}, func(w *world) {
				frozen, began := w.unconfirmed(), time.Now()
				assert.ErrorIs(w, c.wait(w, frozen), c.want)
				assert.Equal(w, c.took, time.Since(began))
			})
		})
	}
}

func TestCloseGivesUpOnALinkThatIsStuck(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		w.connect()
		w.fabric.Stall()
		began := time.Now()
		require.NoError(w, w.client.Close())
		assert.Equal(w, 5*time.Second, time.Since(began))
	})
}
