package mux_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/endpoint"
)

func TestABadMessageEndsItsLinkAndNoOther(t *testing.T) {
	for name, bad := range map[string][][]byte{
		"short message":       {{0, 0, 0}},
		"too many consumed":   {message(1000)},
		"fewer than before":   {message(1), message(0)},
		"a part of a header":  {append(message(0), 0)},
		"a header of no link": {append(message(0), make([]byte, headerSize)...)},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, mux.Driver{}, func(w *world) {
				active, passive := w.connect()
				raw, connect := w.rawServer()
				for _, b := range bad {
					raw.send(b)
				}
				assert.ErrorIs(w, result(connect), cm.ErrProtocol)
				assert.Equal(w, endpoint.Disconnected, raw.State())
				w.works(active, passive)
			})
		})
	}
}

// Each request is a message, as long as the peer has receives.
func TestThePeersLastReceiveIsKeptForAReport(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		raw, _ := w.rawServer()
		for range 20 {
			w.call(w.client.Provider, rawAddr)
		}
		require.Equal(w, 15, raw.received())
		for range 4 {
			raw.send(message(0))
		}
		require.Equal(w, 16, raw.received())
		w.call(w.client.Provider, rawAddr)
		raw.send(message(1))
		require.Equal(w, 16, raw.received())
		raw.send(message(2))
		assert.Equal(w, 17, raw.received())
	})
}

func TestAListenerWaitsForTheClientsReceives(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		ep, err := w.plain().Dial(w.Context(), serverAddr, cm.Params{PrivateData: []byte(requestHello)})
		require.NoError(w, err)
		require.NoError(w, w.listener.Close())
		synctest.Wait()
		require.Equal(w, endpoint.Connected, ep.State())
		w.succeed(ep.Recv(make([]byte, 1024)), ep.Send(message(0)))
	})
}

// mute is a device whose Sends arrive, and are never reported complete.
type mute struct {
	cm.Driver
	cm.Transport
	cm.ID
}

func (m mute) Open(options cm.Options) (_ cm.Transport, err error) {
	m.Transport, err = m.Driver.Open(options)
	return m, err
}

func (m mute) NewID(sink cm.Sink) (_ cm.ID, err error) {
	m.ID, err = m.Transport.NewID(sink)
	return m, err
}

func (m mute) Post(op *cm.Op) error {
	for op := op; op != nil && op.Kind == cm.OpSend; op = op.Next {
		op.Done = m
	}
	return m.ID.Post(op)
}

func (mute) Complete(int, error) {}

func TestAnAnswerMayOvertakeTheCompletionOfWhatItAnswers(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		p, err := endpoint.Open(mux.Driver{Over: mute{Driver: w.fabric}}, endpoint.Config{})
		require.NoError(w, err)
		defer func() { assert.NoError(w, p.Close()) }()
		active, _ := w.call(p, serverAddr)
		passive := w.accept()
		send := active.Send(nil)
		w.succeed(passive.Recv(nil))
		passive.Free()
		w.succeed(send, active.NotifyDisconnect())
	})
}
