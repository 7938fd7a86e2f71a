package link

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// download posts n messages of that size and their receives.
func download(from, to *endpoint.Endpoint, n, size int) (reqs []*irp.Request) {
	in, out := make([]byte, size), make([]byte, size)
	for range n {
		reqs = append(reqs, to.Recv(in), from.Send(out))
	}
	return reqs
}

// The path holds 6 MB, which is more than the first window of the connection, of the link and of the pacer.
func TestWindowsGrowOnALongPathAndAnIdleLinkGivesThemBack(t *testing.T) {
	const rate = 100 << 20
	inWorld(t, setting{path: path{delay: 30 * time.Millisecond, rate: rate}}, func(w *world) {
		active, passive := w.connect()
		budget := w.client.transport.budget
		first := budget.Promised()
		w.await(download(passive, active, 32, 1<<20)...)
		took := w.await(download(passive, active, 25, 1<<20)...)
		assert.Less(w, took, 330*time.Millisecond, "a quarter of a second, and the way there")
		require.Greater(w, budget.Promised(), first)
		sleep(4 * time.Second)
		assert.Equal(w, first, budget.Promised())
		w.works(active, passive)
	})
}

func TestOnlyAReceiverThatHasKeptUpGetsAWiderWindow(t *testing.T) {
	inWorld(t, setting{path: path{delay: time.Millisecond}}, func(w *world) {
		taken := func(from *endpoint.Endpoint) (bytes int) {
			reqs := make([]*irp.Request, 100)
			for i := range reqs {
				reqs[i] = from.Send(make([]byte, 32<<10))
			}
			sleep(time.Second)
			for _, req := range reqs {
				if req.Err() == nil {
					bytes += 32 << 10
				}
			}
			return bytes
		}
		fresh, _ := w.connect()
		assert.InDelta(w, 3*firstWindow/2, taken(fresh), firstWindow/2+32<<10)
		active, passive := w.connect()
		w.await(download(active, passive, 2, 1<<20)...)
		assert.Greater(w, taken(active), 3*firstWindow)
	})
}

func TestPushingBackEndsWhenTheMessagesAreReceived(t *testing.T) {
	inWorld(t, setting{}, func(w *world) {
		raw := w.rawClient()
		ep := raw.connect()
		whole := rawFrame{kind: kindSend, flags: flagLast | flagStarved, number: 1, payload: firstWindow}
		recv := ep.Recv(make([]byte, firstWindow))
		raw.send(whole) // which widens the window fourfold
		w.succeed(recv)
		whole.flags = flagLast
		raw.send(whole, whole)
		require.Equal(w, 1, w.server.Stats().PushingBack)
		w.succeed(ep.Recv(make([]byte, firstWindow)), ep.Recv(make([]byte, firstWindow)))
		assert.Zero(w, w.server.Stats().PushingBack)
	})
}

func TestAStoppedPeerTakes64KiBOfSmallWrites(t *testing.T) {
	inWorld(t, setting{}, func(w *world) {
		active, passive := w.streams(4)
		sleep(time.Second)
		w.wire(0).peer.setStopped(true)
		const size, writes = 45, 64<<10/45 + 1
		for _, c := range active {
			require.NoError(w, c.SetWriteDeadline(time.Now().Add(time.Second)))
			for range writes {
				_, err := c.Write(make([]byte, size))
				require.NoError(w, err)
			}
		}
		w.wire(0).peer.setStopped(false)
		for _, c := range passive {
			_, err := io.ReadFull(c, make([]byte, size*writes))
			require.NoError(w, err)
		}
	})
}

func TestASmallRequestDoesNotWaitBehindDownloads(t *testing.T) {
	inWorld(t, setting{path: path{delay: 5 * time.Millisecond, rate: 2 << 20}}, func(w *world) {
		active, passive := w.connect()
		var downloads []*irp.Request
		for range 8 {
			to, from := w.connect()
			downloads = append(downloads, download(from, to, 1, 1<<20)...)
		}
		began := time.Now()
		sleep(time.Second)
		for range 10 {
			assert.Less(w, w.works(active, passive), 80*time.Millisecond)
		}
		w.await(downloads...)
		assert.Less(w, time.Since(began), 4500*time.Millisecond, "the path is kept busy")
	})
}

func TestTheEndOfAStreamNeedsNoCredit(t *testing.T) {
	inWorld(t, setting{}, func(w *world) {
		active, passive := w.streams(1)
		require.NoError(w, active[0].SetWriteDeadline(time.Now().Add(time.Second)))
		l, written := w.onlyLink(w.client), 0
		// It stops when the credit is used up exactly, with nothing pending.
		for credit := l.sendable(); credit > 0; credit = l.sendable() {
			n, err := active[0].Write(make([]byte, min(credit, 16<<10)))
			require.NoError(w, err)
			written += n
			sleep(0)
		}
		began := time.Now()
		require.NoError(w, active[0].Close())
		require.NoError(w, w.client.Shutdown(w.ctx))
		assert.Less(w, time.Since(began), longTick)
		got, err := io.ReadAll(passive[0])
		require.NoError(w, err)
		assert.Len(w, got, written)
	})
}

// sendable is that of the link's first connection, and takes the lock.
func (l *link) sendable() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conns[1].sendable()
}
