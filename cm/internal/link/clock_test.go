package link

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// comesToRest checks that after some seconds nobody looks at the first wire any more.
func (w *world) comesToRest() {
	w.Helper()
	wire := w.wire(0)
	calls := func() (n int) {
		w.net.locked(func() { n = wire.calls + wire.peer.calls })
		return n
	}
	sleep(5 * time.Second)
	before := calls()
	sleep(time.Minute)
	assert.Equal(w, before, calls())
}

func TestAnIdleLinkDoesNotTick(t *testing.T) {
	inWorld(t, setting{path: path{delay: time.Millisecond}}, func(w *world) {
		active, passive := w.connect()
		w.await(download(active, passive, 8, 1<<20)...)
		w.fill(passive, 16<<10)
		w.comesToRest()
	})
}

func TestALinkWhoseWireStaysFullDoesNotTick(t *testing.T) {
	inWorld(t, setting{path: path{buffer: 4 << 10}}, func(w *world) {
		raw := w.rawClient()
		for range maxFilling / (8 << 10) {
			raw.connect().Write(make([]byte, 16<<10), cm.Remote{Len: 16 << 10, Key: 1})
		}
		w.comesToRest()
		raw.close()
	})
}

// A tick settles the link's last connection, which starts its idle time.
func TestATickThatMakesALinkUnusedDoesNotPutOffTheNext(t *testing.T) {
	inWorld(t, setting{}, func(w *world) {
		raw := w.rawServer()
		ep := raw.connect()
		w.succeed(ep.Write([]byte{1}, cm.Remote{Len: 1, Key: 1}))
		raw.receive(100)
		raw.send(rawFrame{kind: kindAck})
		ep.Free()
		sleep(2 * stallTime)
		require.Zero(w, w.client.Stats().Lingering)
		raw.receive(100)
		raw.send(rawFrame{kind: kindLinkCredit, key: 1})
		sleep(shortTick)
		assert.True(w, slices.ContainsFunc(raw.receive(100), func(f frame) bool { return f.ack == uint32(raw.sent) }))
		raw.close()
	})
}
