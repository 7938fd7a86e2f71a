package link

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/linger"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

func TestShutdownDoesNotWaitForAPeerThatIsOwedNothing(t *testing.T) {
	for _, stopped := range []bool{false, true} {
		for _, onServer := range []bool{false, true} {
			inWorld(t, setting{path: path{delay: time.Millisecond}}, func(w *world) {
				active, passive := w.connect()
				w.works(active, passive)
				sleep(time.Second)
				h, ep, other, peer := w.client, active, passive, w.wire(0).peer
				if onServer {
					h, ep, other, peer = w.server, passive, active, w.wire(0)
				}
				peer.setStopped(stopped)
				began := time.Now()
				ep.Free()
				require.NoError(w, h.Shutdown(w.ctx))
				assert.Less(w, time.Since(began), 2*longTick)
				peer.setStopped(false)
				w.await(other.NotifyDisconnect())
			})
		}
	}
}

// Both sides send and end at the same moment. A message that was received is never reported lost, and one
// that was dropped always is.
func TestEndsThatCross(t *testing.T) {
	const delay = 10 * time.Millisecond
	for name, c := range map[string]struct {
		wait     time.Duration // between the Sends and the ends
		receives bool
		want     error
	}{
		"messages on their way": {0, true, cm.ErrUndelivered},
		"received":              {delay + 1, true, nil},
		"received long ago":     {time.Second, true, nil},
		"held":                  {delay + 1, false, cm.ErrUndelivered},
		"held and acknowledged": {time.Second, false, cm.ErrUndelivered},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, setting{path: path{delay: delay}}, func(w *world) {
				active, passive := w.connect()
				ends := []*endpoint.Endpoint{active, passive}
				for _, ep := range ends {
					if c.receives {
						ep.Recv(make([]byte, 4))
					}
					w.succeed(ep.Send([]byte("last")))
				}
				sleep(c.wait)
				for _, ep := range ends {
					w.succeed(ep.Disconnect())
				}
				for _, ep := range ends {
					assert.ErrorIs(w, ep.Flush().Wait(w.ctx), c.want)
				}
				sleep(time.Minute)
				assert.Zero(w, w.client.Stats().Links.Open+w.server.Stats().Links.Open)
			})
		})
	}
}

// The receiver has ended, and has no room to say so. Its link goes on discarding.
func TestWhatAClosedConnectionDiscardsIsNotAcknowledged(t *testing.T) {
	inWorld(t, setting{path: path{buffer: 4 << 10}}, func(w *world) {
		raw := w.rawClient()
		first, second := raw.connect(), raw.connect()
		for range maxFilling / (8 << 10) {
			raw.connect().Write(make([]byte, 16<<10), cm.Remote{Len: 16 << 10, Key: 1})
		}
		sleep(0)
		first.Free()
		second.Free()
		before := uint32(raw.sent)
		raw.send(rawFrame{kind: kindSend, flags: flagLast | flagAsk, number: 2})
		for ends := 0; ends < 2; {
			for _, f := range raw.receive(100) {
				if f.kind == kindEnd {
					ends++
				}
				if ends < 2 {
					require.LessOrEqual(w, f.ack, before)
				}
			}
		}
		raw.close()
	})
}

// The message waits behind its neighbour's, of which the peer takes one every minute.
func TestLingeringLastsWhileTheLinkMakesProgress(t *testing.T) {
	for steps, want := range map[int]error{10: cm.ErrUndelivered, 20: nil} {
		inWorld(t, setting{}, func(w *world) {
			raw := w.rawServer()
			active, neighbour := raw.connect(), raw.connect()
			raw.receive(100)
			remote := cm.Remote{Len: 1, Key: 1}
			for range 15 {
				w.succeed(neighbour.Write([]byte{1}, remote))
			}
			w.succeed(active.Write([]byte{1}, remote), active.Disconnect())
			flush := active.Flush()
			for range steps {
				sleep(time.Minute)
				raw.receive(1)
				raw.send(rawFrame{kind: kindAck})
			}
			if want != nil {
				sleep(linger.Patience - time.Second)
				require.ErrorIs(w, flush.Err(), irp.ErrPending)
				sleep(2 * time.Second)
			}
			assert.ErrorIs(w, flush.Err(), want)
			raw.close()
		})
	}
}

func TestTheConnectionThatHasLingeredLongestMakesWay(t *testing.T) {
	const bound = 1024
	inWorld(t, setting{client: endpoint.Config{MaxEndpoints: 10}}, func(w *world) {
		raw := w.rawServer()
		for i := range bound + 5 {
			ep := raw.connect()
			w.succeed(ep.Write([]byte{1}, cm.Remote{Len: 1, Key: 1}))
			ep.Free()
			if i == bound-1 {
				sleep(time.Millisecond)
				require.Zero(w, w.client.Stats().Undelivered)
			}
		}
		sleep(time.Millisecond)
		assert.EqualValues(w, 5, w.client.Stats().Undelivered)
		assert.Equal(w, bound, w.client.Stats().Lingering)
		raw.receive(1 << 20)
		raw.send(rawFrame{kind: kindAck})
		assert.Zero(w, w.client.Stats().Lingering)
		assert.EqualValues(w, 5, w.client.Stats().Undelivered)
		raw.close()
	})
}
