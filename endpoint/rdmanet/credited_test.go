package rdmanet

import (
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

const dataFrame, endFrame = "\x00\x00\x00\x00\x00", "\x01\x00\x00\x00\x00"

func TestUnreadBytesAreBounded(t *testing.T) {
	for _, size := range []int{16, 1000, largeFrame/2 + 1, largeFrame, 1 << 20} {
		synctest.Test(t, func(t *testing.T) {
			_, a, b := pipe(t, simNet(t))
			total, piece := 0, make([]byte, size)
			var err error
			for n := 0; err == nil && total <= 1<<20; total += n {
				n, err = a.Write(piece)
			}
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
			assert.InDelta(t, maxUnread, total, minDepth*smallFrame, "Writes of %d", size)

			require.NoError(t, b.SetDeadline(time.Time{}))
			require.NoError(t, a.Close(), "the end needs no room")
			expectStream(t, b, string(make([]byte, total)), nil)
		})
	}
}

// Each side's frames without data use the other's credits, and must not call for more for ever.
func TestTwoFullSidesComeToRestAndGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, a, b := pipe(t, simNet(t))
		want := random(3 * maxUnread)
		var wg sync.WaitGroup
		for _, c := range []*Conn{a, b} {
			wg.Go(func() {
				write(t, c, want)
				assert.NoError(t, c.CloseWrite())
			})
		}
		time.Sleep(5 * idleTime)
		expectStream(t, a, string(want), nil)
		expectStream(t, b, string(want), nil)
		wg.Wait()
	})
}

// farAway lets the dialed side's Sends go only once in each millisecond, until stop is called.
func farAway(d *nic) (stop func()) {
	d.hold(true)
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for tick := time.Tick(time.Millisecond); ; d.hold(true) {
			select {
			case <-tick:
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		wg.Wait()
		d.hold(false)
	}
}

func TestWindowGrowsWithThePathAndShrinksWhenIdle(t *testing.T) {
	for name, c := range map[string]struct{ maxWindow, depth, want int }{
		"default":       {0, 0, defaultWindow},
		"least":         {minWindow, 0, minWindow},
		"odd":           {1_000_003, 0, 30 * largeFrame},
		"shallow queue": {0, minDepth, minDepth * largeFrame},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				defer setLockLimit(1 << 30)()
				d, n := nicNet(t)
				d.depth = c.depth
				k := newLink(t, n, ListenConfig{MaxWindow: c.maxWindow})
				a, b := k.connect(t)
				assert.Zero(t, d.registrations.Load(), "a new connection")
				var wg sync.WaitGroup
				wg.Go(func() { _, _ = io.Copy(io.Discard, b) })

				stop := farAway(d)
				write(t, a, make([]byte, 4*c.want))
				start := time.Now()
				write(t, a, make([]byte, 8*c.want))
				assert.LessOrEqual(t, time.Since(start), 32*time.Millisecond, "at least a quarter of the window in each trip")
				assert.EqualValues(t, c.want, k.server.Stats().RegisteredBytes)
				assert.Less(t, d.registrations.Load(), int64(3*c.want/largeFrame), "the buffers are used again")
				stop()

				time.Sleep(8 * idleTime)
				assert.Zero(t, k.server.Stats().RegisteredBytes+k.client.Stats().RegisteredBytes)
				assert.Zero(t, pinned.Load())
				for _, c := range []*Conn{a, b} {
					p := c.protocol.(*credited)
					p.mu.Lock()
					assert.Nil(t, p.idle, "no timer runs")
					assert.LessOrEqual(t, p.receives.Len(), minDepth)
					p.mu.Unlock()
				}
				write(t, a, make([]byte, 1<<20))
				require.NoError(t, a.Close())
				wg.Wait()
			})
		})
	}
}

func TestWindowDoesNotGrowForASlowReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, a, b := pipe(t, simNet(t))
		var wg sync.WaitGroup
		const pieces, size = 32, 64 << 10
		wg.Go(func() { write(t, a, make([]byte, pieces*size)) })
		for range pieces {
			time.Sleep(time.Millisecond)
			_, err := io.ReadFull(b, make([]byte, size))
			require.NoError(t, err)
			assert.Zero(t, k.server.Stats().RegisteredBytes)
		}
		wg.Wait()
	})
}

func setLockLimit(n int64) (restore func()) {
	earlier := lockLimit
	lockLimit = func() int64 { return n }
	return func() { lockLimit = earlier }
}

func TestStreamGoesOnWithoutLargeBuffers(t *testing.T) {
	for name, c := range map[string]struct{ lockLimit, maxRegistered, most int64 }{
		"ulimit -l":     {8 * largeFrame, 0, 4 * largeFrame},
		"MaxRegistered": {1 << 30, 1000, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				defer setLockLimit(c.lockLimit)()
				_, n := nicNet(t)
				p := n.Provider(t, endpoint.Config{MaxRegistered: c.maxRegistered})
				l, err := Listen(p, n.AnyPort())
				require.NoError(t, err)
				defer l.Close()
				a, b := link{p, p, l}.connect(t)
				want := random(1 << 20)
				var wg sync.WaitGroup
				wg.Go(func() {
					write(t, a, want)
					assert.Equal(t, c.most, p.Stats().RegisteredBytes)
					assert.NoError(t, a.Close())
				})
				expectStream(t, b, string(want), nil)
				wg.Wait()
			})
		})
	}
}

func TestStalledSends(t *testing.T) {
	// Each case starts with a Write that has timed out with its Send still posted.
	for name, test := range map[string]func(t *testing.T, d *nic, k link, a, b *Conn){
		"the stream carries on": func(t *testing.T, d *nic, _ link, a, b *Conn) {
			d.hold(false)
			require.NoError(t, a.SetDeadline(time.Time{}))
			write(t, a, []byte(" and more"))
			require.NoError(t, a.Close())
			expectStream(t, b, "held and more", nil)
		},
		"Close waits briefly for the device": func(t *testing.T, d *nic, k link, a, b *Conn) {
			time.AfterFunc(closeWait/2, func() { d.hold(false) })
			require.NoError(t, a.Close())
			require.NoError(t, k.client.Close())
			expectStream(t, b, "held", nil)
		},
		"then it says so, and lingers": func(t *testing.T, d *nic, k link, a, b *Conn) {
			start := time.Now()
			require.ErrorIs(t, a.Close(), cm.ErrUndelivered)
			assert.Equal(t, closeWait, time.Since(start))
			require.NoError(t, b.SetDeadline(time.Time{}))
			time.AfterFunc(linger/2, func() { d.hold(false) })
			require.NoError(t, k.client.Shutdown(t.Context()))
			expectStream(t, b, "held", nil)
		},
		"but not for ever": func(t *testing.T, _ *nic, k link, a, b *Conn) {
			require.ErrorIs(t, a.Close(), cm.ErrUndelivered)
			require.NoError(t, b.SetDeadline(time.Time{}))
			expectStream(t, b, "", io.ErrUnexpectedEOF)
			synctest.Wait()
			assert.Zero(t, k.client.Stats().Alive)
		},
		"CloseWrite succeeds only once the end is sent": func(t *testing.T, d *nic, _ link, a, b *Conn) {
			require.ErrorIs(t, a.CloseWrite(), cm.ErrUndelivered)
			d.hold(false)
			require.NoError(t, a.CloseWrite())
			expectStream(t, b, "held", nil)
		},
		"Close tells of counted bytes that a broken connection has lost": func(t *testing.T, _ *nic, k link, a, _ *Conn) {
			require.NoError(t, k.client.Close())
			assert.ErrorIs(t, a.Close(), cm.ErrUndelivered)
		},
		"a failed Send is not counted": func(t *testing.T, d *nic, _ link, a, b *Conn) {
			require.NoError(t, a.SetDeadline(time.Time{}))
			time.AfterFunc(time.Second, func() {
				assert.NoError(t, b.Close())
				d.hold(false)
			})
			n, err := a.Write([]byte("lost"))
			assert.Zero(t, n)
			assert.ErrorIs(t, err, cm.ErrDisconnected)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, n := nicNet(t)
				k, a, b := pipe(t, n)
				d.hold(true)
				require.NoError(t, a.SetWriteDeadline(time.Now().Add(time.Second)))
				written, err := a.Write([]byte("held"))
				require.ErrorIs(t, err, os.ErrDeadlineExceeded)
				require.Equal(t, 4, written)
				test(t, d, k, a, b)
			})
		})
	}
}

func TestArrivedFramesOutliveAFailedPost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := testnet.Fabric(t, sim.Config{})
		device := fabric.NewDevice()
		_, a, b := pipe(t, &testnet.Net{Driver: device, Host: "127.0.0.1"})
		write(t, a, []byte("one"))
		write(t, a, []byte(" two"))
		synctest.Wait()
		_, err := b.Read(make([]byte, 1)) // which leaves the second frame in its receive
		require.NoError(t, err)

		device.Fail(sim.Post, cm.ErrLimit)
		_, err = b.Write([]byte("x"))
		assert.ErrorIs(t, err, cm.ErrLimit)
		expectStream(t, b, "ne two", io.ErrUnexpectedEOF)
	})
}

func TestBadFramesEndOnlyTheirConnection(t *testing.T) {
	const granting = "\x00\x00\x00\x00\x01"
	full := granting + strings.Repeat("x", smallFrame-headerSize)
	for name, c := range map[string]struct {
		frames []string
		want   error
	}{
		"no header":            {[]string{"\x00"}, cm.ErrProtocol},
		"unknown flag":         {[]string{"\x08\x00\x00\x00\x00"}, cm.ErrProtocol},
		"starved without data": {[]string{"\x04\x00\x00\x00\x00"}, cm.ErrProtocol},
		"too many credits":     {[]string{"\x00\x02\x00\x02\x00"}, cm.ErrProtocol},
		"end with a payload":   {[]string{endFrame + "x"}, cm.ErrProtocol},
		"data after the end":   {[]string{endFrame, dataFrame + "x"}, cm.ErrProtocol},
		"second end":           {[]string{endFrame, endFrame}, cm.ErrProtocol},
		"never grants":         {slices.Repeat([]string{dataFrame + "x"}, 100), cm.ErrProtocol},
		"overruns its window":  {slices.Repeat([]string{full}, 600), cm.ErrProtocol},
		"too long":             {[]string{full + "x"}, cm.ErrTooLong},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				k, a, b := pipe(t, simNet(t))
				peer, victim := k.rawClient(t, emptyRequest)
				for _, frame := range c.frames {
					peer.Recv(make([]byte, smallFrame))
					peer.Send([]byte(frame))
					synctest.Wait()
				}
				_, err := victim.Write([]byte("x"))
				assert.ErrorIs(t, err, c.want)
				synctest.Wait()
				assert.Equal(t, endpoint.Disconnected, peer.State())
				got, err := io.ReadAll(victim)
				assert.LessOrEqual(t, len(got), maxUnread+minDepth*smallFrame)
				if c.frames[0] != endFrame {
					assert.ErrorIs(t, err, c.want)
					assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
				}
				write(t, a, []byte("unharmed"))
				require.NoError(t, a.Close())
				expectStream(t, b, "unharmed", nil)
			})
		})
	}
}

func TestPeerThatTakesNoFramesIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, n := nicNet(t)
		_, a, b := pipe(t, n)
		d.hold(true)
		for i := range 3 * (maxSends + 1) {
			b.ep.Send([]byte{0, 0, 0, 0, byte(i % 3 / 2)})
			synctest.Wait()
		}
		_, err := io.ReadAll(a)
		assert.ErrorIs(t, err, cm.ErrLimit)
	})
}
