package mux_test

import (
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

func TestAConnectionsTroubleHarmsNoOther(t *testing.T) {
	for name, trouble := range map[string]func(w *world, a, b *endpoint.Endpoint){
		"stalled": func(w *world, a, b *endpoint.Endpoint) {
			w.fill(a, 16<<10)
			w.fill(b, 16<<10)
		},
		"cancelled": func(w *world, a, b *endpoint.Endpoint) {
			_, waiting := w.fill(a, 100<<10)
			waiting.Cancel()
			synctest.Wait()
			assert.Equal(w, endpoint.Disconnected, b.State())
		},
		"a bad key": func(w *world, a, b *endpoint.Endpoint) {
			a.Write(make([]byte, 4<<20), cm.Remote{Key: 1, Len: 4 << 20})
			assert.ErrorIs(w, result(a.NotifyDisconnect()), cm.ErrAccess)
			assert.ErrorIs(w, result(b.NotifyDisconnect()), cm.ErrAccess)
		},
		"freed with a Read on the wire": func(w *world, a, _ *endpoint.Endpoint) {
			region, err := w.server.Register(append(make([]byte, 1<<20), 1), cm.RemoteRead)
			require.NoError(w, err)
			stall, buf := w.fabric.Stall(), make([]byte, 1<<20+1)
			read := a.Read(buf, region.Remote())
			<-stall.Hit()
			a.Free()
			assert.ErrorIs(w, read.Err(), net.ErrClosed)
			stall.Clear()
			synctest.Wait()
			assert.Zero(w, buf[1<<20])
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, mux.Driver{}, func(w *world) {
				active, passive := w.connect()
				a, b := w.connect()
				trouble(w, a, b)
				w.works(active, passive)
				w.works(w.connect())
				assert.Equal(w, 1, w.links())
			})
		})
	}
}

func TestASmallMessageOvertakesABulkTransfer(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		bulk, bulkPeer := w.connect()
		small, smallPeer := w.connect()
		region, err := w.server.Register(make([]byte, 4<<20), cm.RemoteWrite)
		require.NoError(w, err)
		port := irp.NewPort()
		require.NoError(w, bulkPeer.Recv(nil).Notify(port, 2))
		require.NoError(w, smallPeer.Recv(nil).Notify(port, 1))
		stall := w.fabric.Stall()
		bulk.Write(make([]byte, 4<<20), region.Remote())
		bulk.Send(nil)
		synctest.Wait()
		small.Send(nil)
		stall.Clear()
		synctest.Wait()
		completions := make([]irp.Completion, 2)
		n, err := port.Wait(w.Context(), completions)
		require.NoError(w, err)
		require.Equal(w, 2, n)
		assert.EqualValues(w, 1, completions[0].Tag)
	})
}

func TestAStalledSenderGoesOn(t *testing.T) {
	for _, size := range []int{0, 1000, 100 << 10} {
		inWorld(t, mux.Driver{}, func(w *world) {
			active, passive := w.connect()
			sent, waiting := w.fill(active, size)
			for range sent + 1 {
				in := passive.Recv(make([]byte, size))
				w.succeed(in)
				require.Equal(w, size, in.N())
			}
			w.succeed(waiting, active.Flush())
		})
	}
}

func TestMaxEarlyBytesBoundsALink(t *testing.T) {
	const size, connections, ownShare = 1 << 10, 4, 64 << 10
	for _, limit := range []int64{1, 256 << 10} {
		inWorld(t, mux.Driver{MaxEarlyBytes: limit}, func(w *world) {
			var receivers []*endpoint.Endpoint
			for range connections {
				active, passive := w.connect()
				w.fill(active, size)
				receivers = append(receivers, passive)
			}
			assert.InDelta(w, limit+connections*ownShare, w.server.Stats().BufferedBytes, ownShare)
			for _, ep := range receivers {
				ep.Free()
			}
			active, _ := w.connect()
			sent, _ := w.fill(active, size)
			assert.Greater(w, int64(sent*size), (limit+ownShare)/2, "Free gives it back")
		})
	}
}
