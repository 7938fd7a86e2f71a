package rdmanet

import (
	"io"
	"math"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/tests/testnet"
)

// fill writes until a Write times out, from a buffer that it spoils after each.
func fill(t *testing.T, c *Conn, want []byte, size int) (total int) {
	buf := make([]byte, size)
	for err := error(nil); err == nil; clear(buf) {
		require.Less(t, total+size, len(want), "nothing pushes back")
		copy(buf, want[total:])
		require.NoError(t, c.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		var n int
		n, err = c.Write(buf)
		total += n
		require.True(t, err == nil || os.IsTimeout(err), "%v", err)
	}
	require.NoError(t, c.SetWriteDeadline(time.Time{}))
	return total
}

func TestWriteThatTimesOutKeepsNoBuffer(t *testing.T) {
	t.Parallel()
	want := random(64 << 20)
	eachCarrier(t, func(t *testing.T, n *testnet.Net) {
		for _, size := range []int{3001, 1<<20 + 1} {
			_, a, b := pipe(t, n)
			require.IsType(t, new(bare), a.protocol)
			total := fill(t, a, want, size)
			var wg sync.WaitGroup
			wg.Go(func() {
				write(t, a, want[total:total+size])
				assert.NoError(t, a.Close())
			})
			expectStream(t, b, string(want[:total+size]), nil)
			wg.Wait()
		}
	})
}

// This test does not run beside others, since a Write that is starved would pass for a full path.
func TestCloseTellsOfAnEndThatIsStillQueued(t *testing.T) {
	want := random(64 << 20)
	eachCarrier(t, func(t *testing.T, n *testnet.Net) {
		t.Parallel()
		k, a, b := pipe(t, n)
		total := fill(t, a, want, 1<<20)
		total += fill(t, a, want[total:], 1<<20) // in case the first timeout was only a pause
		assert.ErrorIs(t, a.Close(), cm.ErrUndelivered)
		expectStream(t, b, string(want[:total]), nil)
		assert.NoError(t, k.client.Shutdown(testnet.Context(t)))
	})
}

func TestCloseTellsOfQueuedBytesThatAreLost(t *testing.T) {
	t.Parallel()
	want := random(64 << 20)
	eachCarrier(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		_, a, b := pipe(t, n)
		for a.queued == nil || complete(a.queued) {
			fill(t, a, want, 1<<20)
		}
		a.ep.Disconnect()
		defer b.Close()
		if err := a.Close(); a.queued.Err() != nil { // unless it went at the last moment
			assert.ErrorIs(t, err, cm.ErrUndelivered)
		}
	})
}

func TestMessageAfterTheEndEndsTheConnection(t *testing.T) {
	eachCarrier(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		peer, c := newLink(t, n, ListenConfig{}).rawClient(t, bareRequest)
		for _, message := range []string{"one", " stream", "", "late"} {
			peer.Send([]byte(message))
		}
		assert.ErrorIs(t, peer.NotifyDisconnect().Wait(testnet.Context(t)), cm.ErrProtocol)
		expectStream(t, c, "one stream", nil)
	})
}

// heap returns the lesser of two measurements. Either may include buffers that are only borrowed: a
// connection takes one for a moment whenever its timer fires, and the pools that lend them are empty.
func heap() int {
	least := math.MaxInt
	runtime.GC() // With the next collection, this empties the pools.
	for range 2 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		least = min(least, int(m.HeapAlloc))
	}
	return least
}

func TestIdleEndIsSmall(t *testing.T) {
	const pairs = 100
	each(t, func(t *testing.T, n *testnet.Net) {
		k := newLink(t, n, ListenConfig{})
		k.connect(t)
		before := heap()
		var conns []*Conn
		for range pairs {
			a, b := k.connect(t)
			conns = append(conns, a, b)
			size := 100
			if _, ok := a.protocol.(*bare); ok {
				size = 100 << 10 // which it must not keep alive
			}
			write(t, a, make([]byte, size))
			_, err := io.ReadFull(b, make([]byte, size))
			require.NoError(t, err)
		}
		// The timers of new connections soon stop. What an end keeps stays, however often it is measured.
		const most = 16 << 10
		each := (heap() - before) / len(conns)
		for deadline := time.Now().Add(10 * time.Second); each >= most && time.Now().Before(deadline); {
			each = (heap() - before) / len(conns)
		}
		t.Logf("%d bytes", each)
		assert.Less(t, each, most)
		runtime.KeepAlive(conns)
	})
}

func TestEndOfTheStreamNeedsNoRoomAtThePeer(t *testing.T) {
	eachCarrier(t, func(t *testing.T, n *testnet.Net) {
		_, a, b := pipe(t, n)
		want := random(maxUnread)
		write(t, a, want)
		require.NoError(t, a.ep.Flush().Wait(testnet.Context(t))) // so the peer has said that it is full
		require.NoError(t, a.Close())
		expectStream(t, b, string(want), nil)
	})
}
