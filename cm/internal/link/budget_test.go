package link

import (
	"bytes"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

const smallBudget = 4 << 20

var tight = setting{server: endpoint.Config{MaxBuffered: smallBudget}}

func TestIdleConnectionsUseNoBudget(t *testing.T) {
	inWorld(t, tight, func(w *world) {
		w.connect()
		promised := w.server.transport.budget.Promised()
		for range 300 {
			w.works(w.connect())
		}
		assert.Zero(w, w.server.Stats().BufferedBytes)
		assert.Equal(w, promised, w.server.transport.budget.Promised())
		active, _ := w.connect()
		assert.GreaterOrEqual(w, w.fill(active, 16<<10), firstWindow/(16<<10))
	})
}

// stalled is a connection whose receiver has taken none of the messages that are posted.
type stalled struct {
	passive *endpoint.Endpoint
	posted  int
}

// exhaust has the client use up its part of the server's budget.
func (w *world) exhaust(size int) (all []stalled) {
	for w.server.Stats().OverBudget == 0 || all[len(all)-1].posted > 1 {
		require.Less(w, len(all), 100, "the server does not push back")
		active, passive := w.connect()
		all = append(all, stalled{passive, w.fill(active, size)})
	}
	return all
}

func TestOnePeerGetsHalfOfTheBudgetAndLosesNothing(t *testing.T) {
	for _, size := range []int{1000, 32<<10 + 1} {
		inWorld(t, tight, func(w *world) {
			all := w.exhaust(size)
			stats := w.server.Stats()
			assert.InDelta(w, smallBudget/2, stats.BufferedBytes, smallBudget/32)
			assert.Equal(w, len(all), stats.OverBudget)

			other, _ := w.connectFrom(w.newHost(endpoint.Config{}))
			assert.Greater(w, w.fill(other, size)*size, firstWindow, "another client is served")
			assert.Equal(w, len(all), w.server.Stats().OverBudget)
			others := w.server.Stats().BufferedBytes - stats.BufferedBytes

			for i := range all {
				last := all[len(all)-1-i] // which holds nothing, so all its messages are invited
				w.drain(last.passive, last.posted, size)
			}
			sleep(time.Second)
			assert.Equal(w, others, w.server.Stats().BufferedBytes)
			assert.Zero(w, w.server.Stats().OverBudget)
		})
	}
}

func TestEndedConnectionsCountUntilTheyAreFreed(t *testing.T) {
	inWorld(t, tight, func(w *world) {
		all := w.exhaust(16 << 10)
		for _, ep := range w.client.Endpoints() {
			ep.Free()
		}
		active, _ := w.connect()
		send := active.Send([]byte("waits"))
		sleep(time.Second)
		require.ErrorIs(w, send.Err(), irp.ErrPending)
		for _, s := range all {
			s.passive.Free()
		}
		assert.Zero(w, w.server.Stats().BufferedBytes)
		w.await(send)
	})
}

func TestAtTheBoundAllGetsThroughThatHasAPlaceToGo(t *testing.T) {
	inWorld(t, tight, func(w *world) {
		w.exhaust(16 << 10)
		held := w.server.Stats().BufferedBytes
		for _, size := range []int{0, 1, 1 << 20} {
			active, passive := w.connect()
			in, out := make([]byte, size), numbered(1, size)
			w.succeed(passive.Recv(in), active.Send(out))
			require.True(w, bytes.Equal(out, in))
			send := active.Send(out)
			require.ErrorIs(w, result(send), irp.ErrPending)
			w.succeed(passive.Recv(in), send)
		}

		active, _ := w.connect()
		region, back := w.region(w.server, 1<<20), make([]byte, 1<<20)
		w.succeed(active.Write(numbered(2, 1<<20), region.Remote()), active.Read(back, region.Remote()))
		require.True(w, bytes.Equal(numbered(2, 1<<20), back))

		pool, err := w.server.NewRecvPool(2, 64<<10)
		require.NoError(w, err)
		w.pool = pool
		active, _ = w.connect()
		for i := range 10 {
			active.Send(numbered(i, 50<<10))
		}
		for i := range 10 {
			m, err := pool.Next(w.ctx)
			require.NoError(w, err)
			require.True(w, bytes.Equal(numbered(i, 50<<10), m.Bytes))
			sleep(0)
			require.NoError(w, m.Release())
		}
		assert.Equal(w, held, w.server.Stats().BufferedBytes)
	})
}

func TestAtTheBoundAStreamsReaderGetsItsBytes(t *testing.T) {
	inWorld(t, tight, func(w *world) {
		active, passive := w.streams(20)
		for _, c := range active[1:] {
			require.NoError(w, c.SetWriteDeadline(time.Now().Add(time.Second)))
			for err := error(nil); err == nil; {
				_, err = c.Write(make([]byte, 16<<10))
			}
		}
		require.NotZero(w, w.server.Stats().OverBudget)
		out := numbered(1, 1<<20)
		go func() {
			_, err := active[0].Write(out)
			assert.NoError(w, err)
			assert.NoError(w, active[0].Close())
		}()
		sleep(time.Second)
		require.NoError(w, passive[0].SetReadDeadline(time.Now().Add(time.Second)))
		in, err := io.ReadAll(passive[0])
		require.NoError(w, err)
		assert.True(w, bytes.Equal(out, in))
		for _, c := range passive {
			_ = c.Close()
		}
		sleep(time.Second)
		assert.Zero(w, w.server.Stats().BufferedBytes)
	})
}

// The window has grown, and most of it is unused when the room runs out.
func TestWithholdingEndsWhenTheCreditIsGivenBack(t *testing.T) {
	inWorld(t, tight, func(w *world) {
		raw := w.rawClient()
		ep := raw.connect()
		tiny := rawFrame{kind: kindSend, flags: flagLast | flagLinkStarved, number: 1}
		raw.send(tiny, tiny)
		others := w.server.transport.budget.NewAccount()
		others.Hold(smallBudget)
		raw.send(rawFrame{kind: kindSend, flags: flagLast, number: 1, payload: 100 << 10})
		others.Hold(-smallBudget)
		sleep(time.Second)
		assert.Zero(w, w.server.Stats().OverBudget)
		ep.Free()
		raw.close()
	})
}

func TestTheLinksWindowShrinksWithTheRoom(t *testing.T) {
	inWorld(t, tight, func(w *world) {
		raw := w.rawClient()
		raw.connect()
		budget := w.server.transport.budget
		least := budget.Promised()
		tiny := rawFrame{kind: kindSend, flags: flagLast | flagLinkStarved, number: 1}
		raw.send(tiny, tiny)
		wide := budget.Promised()
		require.Equal(w, 16*least, wide)
		budget.NewAccount().Hold(smallBudget - 1<<20)
		raw.send(rawFrame{kind: kindSend, flags: flagLast, number: 1, payload: 128 << 10})
		assert.Less(w, budget.Promised(), wide*3/4)
		raw.close()
	})
}
