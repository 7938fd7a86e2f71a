package link

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// slowDevice is a device whose transfers end only when they are recalled, and the test then lets them.
type slowDevice struct {
	Wire
	Device
	letGo chan struct{}
}

func (d slowDevice) Move(ctx context.Context, _ cm.OpKind, _ []byte, _ cm.Remote, _ time.Duration) error {
	<-ctx.Done()
	<-d.letGo
	return ctx.Err()
}

func (slowDevice) Cut() {}

// offer sends one for connection 1.
func (r *rawPeer) offer(k soft.Kind, size uint64) { r.offerAt(k, 0, size) }

func (r *rawPeer) offerAt(k soft.Kind, offset, size uint64) {
	b := make([]byte, frameSize(offerSize))
	payload, _ := cm.Remote{Len: size}.AppendBinary(append(b[HeaderSize:HeaderSize], byte(k)))
	header{firstWord(kindOffer, 0, offerSize, 1), offset, uint64(payloadCRC(payload)) << 32}.put(b, r.sent, uint32(r.taken))
	r.sent += uint64(len(b))
	r.sendBytes(b)
}

func TestAPeerCannotEndAReceiveThatTheDeviceHas(t *testing.T) {
	for name, misstep := range map[string]func(*rawPeer){
		"a message":      func(raw *rawPeer) { raw.send(rawFrame{kind: kindSend, flags: flagLast, number: 1}) },
		"a stream's end": func(raw *rawPeer) { raw.send(rawFrame{kind: kindFinish, number: 1}) },
		"a second offer": func(raw *rawPeer) { raw.offer(soft.Send, MinDirect) },
		"its end":        func(raw *rawPeer) { raw.send(rawFrame{kind: kindEnd, number: 1}) },
		"its exit":       (*rawPeer).close,
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, setting{}, func(w *world) {
				raw, device := w.rawClient(), slowDevice{letGo: make(chan struct{})}
				victim, l := raw.connect(), w.onlyLink(w.server)
				l.mu.Lock()
				l.attach(device)
				l.mu.Unlock()
				recv := victim.Recv(w.region(w.server, MinDirect).Bytes())
				raw.offer(soft.Send, MinDirect)
				misstep(raw)
				require.ErrorIs(w, result(recv), irp.ErrPending)
				close(device.letGo)
				synctest.Wait()
				assert.Error(w, recv.Wait(w.ctx))
				assert.Error(w, victim.NotifyDisconnect().Wait(w.ctx))
				raw.close()
			})
		})
	}
}

func TestAnOfferThatCannotBeMovedIsDeclined(t *testing.T) {
	inWorld(t, setting{}, func(w *world) {
		raw := w.rawClient()
		raw.connect()
		raw.receive(100)
		for _, size := range []uint64{0, MinDirect, 1 << 63} {
			raw.offer(soft.Write, size)
			frames := raw.receive(100)
			require.Len(w, frames, 1)
			assert.Equal(w, kindOutcome, frames[0].kind)
			assert.Zero(w, frames[0].Key)
		}
		raw.close()
	})
}

// If the link forgot the unfinished message, its offset would be applied to the next and shorter receive.
func TestAnOfferDoesNotHideAnUnfinishedMessage(t *testing.T) {
	eachRawPeer(t, func(w *world, raw *rawPeer, victim *endpoint.Endpoint) {
		first := victim.Recv(make([]byte, 100))
		victim.Recv(make([]byte, 1))
		raw.send(rawFrame{kind: kindSend, number: 1, payload: 50})
		raw.offer(soft.ReadRequest, MinDirect)
		raw.send(rawFrame{kind: kindSend, flags: flagLast, number: 1, payload: 1})
		raw.offerAt(soft.Send, 50, MinDirect)
		assert.Error(w, first.Wait(w.ctx))
	})
}
