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

func TestThePeersLastReceiveIsKeptForAnAcknowledgement(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		raw := w.rawServer()
		raw.connect().Write(make([]byte, 2<<20), cm.Remote{Len: 2 << 20, Key: 1})
		require.Equal(w, 15, raw.received())
		for range 4 {
			raw.send()
		}
		require.Equal(w, 16, raw.received())
		raw.sendBytes(message(3))
		assert.Equal(w, 18, raw.received())
	})
}

// Each request leaves an answer that cannot be sent, since the client acknowledges nothing.
func TestAPeerThatIgnoresTheLinksCreditLosesIt(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		raw := w.rawClient()
		victim := raw.connect()
		victim.Write(make([]byte, 2<<20), cm.Remote{Len: 2 << 20, Key: 1})
		require.Equal(w, 15, raw.received())
		for range 4 + 16 { // the first four are acknowledged
			raw.last++
			raw.send(frame{kind: request, number: raw.last})
		}
		require.Equal(w, endpoint.Connected, victim.State())
		raw.send()
		assert.ErrorContains(w, result(victim.NotifyDisconnect()), "beyond the link's credit")
	})
}

func TestAListenerWaitsForTheClientsReceives(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		ep, err := w.plain().Dial(w.Context(), serverAddr, cm.Params{PrivateData: []byte(requestHello)})
		require.NoError(w, err)
		require.NoError(w, w.listener.Close())
		synctest.Wait()
		require.Equal(w, endpoint.Connected, ep.State())
		in := make([]byte, 40)
		w.succeed(ep.Recv(in), ep.Send(message(0)))
		assert.Equal(w, message(1, frame{kind: retire}), in)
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
