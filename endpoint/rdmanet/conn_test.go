package rdmanet

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"
	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/testnet"
)

func TestNettest(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		k := newLink(t, n, ListenConfig{})
		nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
			if c1, err = k.dial(t, nil); err == nil {
				c2, err = k.listener.Accept()
			}
			return c1, c2, func() { _, _ = c1.Close(), c2.Close() }, err
		})
	})
}

func TestBothWaysInRandomPieces(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		_, a, b := pipe(t, n)
		want := random(2 << 20)
		var g errgroup.Group
		for seed, c := range []*Conn{a, b} {
			g.Go(func() error {
				rng := rand.New(rand.NewPCG(uint64(seed), 1))
				for rest := want; len(rest) > 0; {
					n, err := c.Write(rest[:min(len(rest), 1+rng.IntN(1<<rng.IntN(18)))])
					if rest = rest[n:]; err != nil {
						return err
					}
				}
				return c.CloseWrite()
			})
			g.Go(func() (err error) {
				rng := rand.New(rand.NewPCG(uint64(seed), 2))
				got, buf := []byte(nil), make([]byte, 1<<17)
				for n := 0; err == nil; got = append(got, buf[:n]...) {
					n, err = c.Read(buf[:1+rng.IntN(1<<rng.IntN(18))])
				}
				assert.Equal(t, io.EOF, err)
				assert.True(t, bytes.Equal(want, got), "the data differs")
				return nil
			})
		}
		require.NoError(t, g.Wait())
	})
}

func TestConcurrentWritesDoNotInterleave(t *testing.T) {
	_, a, b := pipe(t, simNet(t))
	const writers, size = 4, 1 << 20
	var g errgroup.Group
	for i := range byte(writers) {
		g.Go(func() error {
			_, err := a.Write(bytes.Repeat([]byte{i}, size))
			return err
		})
	}
	got := make([]byte, size)
	for range writers {
		_, err := io.ReadFull(b, got)
		require.NoError(t, err)
		assert.Equal(t, size, bytes.Count(got, got[:1]))
	}
	require.NoError(t, g.Wait())
}

func TestUnreadBytesAreBounded(t *testing.T) {
	for _, size := range []int{16, 1000, maxPayload/2 + 1, maxPayload, maxPayload + 1, 1 << 20} {
		synctest.Test(t, func(t *testing.T) {
			_, a, _ := pipe(t, simNet(t))
			total, piece := 0, make([]byte, size)
			var err error
			for n := 0; err == nil && total <= 1<<20; total += n {
				n, err = a.Write(piece)
			}
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
			assert.GreaterOrEqual(t, total, 64<<10, "Writes of %d", size)
			assert.LessOrEqual(t, total, 256<<10, "Writes of %d", size)
		})
	}
}

// The most that can be on its way at once is a window of data, the credit frames for
// a window, and the end. None of them is answered.
func TestEveryFrameFindsAReceive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, a, b := pipe(t, simNet(t))
		full := random(window * maxPayload)
		write(t, b, full)

		b.mu.Lock() // so that b posts nothing again
		_, err := io.ReadFull(a, make([]byte, len(full)))
		assert.NoError(t, err)
		_, err = a.Write(full)
		assert.NoError(t, err)
		assert.NoError(t, a.CloseWrite())
		b.mu.Unlock()

		synctest.Wait() // would never return if credit frames caused each other
		got, err := io.ReadAll(b)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(full, got), "the data differs")
		write(t, b, full)
	})
}

func TestCloseWrite(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		_, a, b := pipe(t, n)
		write(t, a, []byte("question"))
		require.NoError(t, a.CloseWrite())
		require.NoError(t, a.CloseWrite())
		_, err := a.Write([]byte("more"))
		assert.ErrorIs(t, err, syscall.EPIPE)

		got, err := io.ReadAll(b)
		require.NoError(t, err)
		assert.Equal(t, "question", string(got))

		answer := random(3 * window * maxPayload) // needs credits from the side that has ended
		var g errgroup.Group
		g.Go(func() error {
			_, err := b.Write(answer)
			return errors.Join(err, b.Close())
		})
		got, err = io.ReadAll(a)
		require.NoError(t, errors.Join(err, g.Wait()))
		assert.True(t, bytes.Equal(answer, got), "the data differs")
	})
}

func TestDataOutlivesCloseAndProvider(t *testing.T) {
	want := random(window * maxPayload)
	for name, peerWrites := range map[string]bool{"late reader": false, "writing peer": true} {
		t.Run(name, func(t *testing.T) {
			testnet.Each(t, func(t *testing.T, n *testnet.Net) {
				for range 5 {
					k, a, b := pipe(t, n)
					var wg sync.WaitGroup
					if peerWrites {
						wg.Go(func() {
							for err := error(nil); err == nil; {
								_, err = b.Write(want[:1000])
							}
						})
						wg.Go(func() { _, _ = io.Copy(io.Discard, a) })
					}
					write(t, a, want)
					require.NoError(t, a.Close())
					require.NoError(t, k.client.Close())
					wg.Wait()
					require.NotErrorIs(t, b.ep.NotifyDisconnect().Wait(testnet.Context(t)), cm.ErrNoReceive)

					got, err := io.ReadAll(b)
					require.NoError(t, err)
					require.True(t, bytes.Equal(want, got), "the data differs")
				}
			})
		})
	}
}

func TestEndWithoutMarkerIsNotEOF(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		k, a, b := pipe(t, n)
		write(t, a, []byte("half a mess"))
		require.NoError(t, k.client.Close())

		got, err := io.ReadAll(b)
		assert.Equal(t, "half a mess", string(got))
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.ErrorIs(t, err, cm.ErrDisconnected)
		assert.NotErrorIs(t, err, io.EOF)
		_, err = b.Write([]byte("x"))
		assert.ErrorIs(t, err, cm.ErrDisconnected)
	})
}

func TestClosingUnblocksAndReleases(t *testing.T) {
	for name, closeIt := range map[string]func(link, *Conn) error{
		"conn":     func(_ link, c *Conn) error { return c.Close() },
		"provider": func(k link, _ *Conn) error { return k.client.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				k, a, _ := pipe(t, simNet(t))
				assert.InDelta(t, 480<<10, k.client.Stats().RegisteredBytes, 100)
				var wg sync.WaitGroup
				for _, call := range []func([]byte) (int, error){a.Read, a.Read, a.Write, a.Write} {
					wg.Go(func() {
						_, err := call(make([]byte, 1<<20))
						assert.ErrorIs(t, err, net.ErrClosed)
					})
				}
				synctest.Wait()
				start := time.Now()
				require.NoError(t, closeIt(k, a))
				assert.Zero(t, k.client.Stats().Alive)
				wg.Wait()
				assert.Zero(t, time.Since(start))
				assert.ErrorIs(t, a.CloseWrite(), net.ErrClosed)
				assert.ErrorIs(t, a.SetDeadline(start), net.ErrClosed)
				_ = a.Close()
				assert.ErrorIs(t, a.Close(), net.ErrClosed)
			})
		})
	}
}

func TestProviderCloseFailsEverything(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		k, a, b := pipe(t, n)
		write(t, a, []byte("unread"))
		_, err := k.dial(t, nil) // waits for Accept
		require.NoError(t, err)
		require.NoError(t, k.server.Close())

		_, err = io.ReadAll(b) // first gets what had arrived
		assert.ErrorIs(t, err, net.ErrClosed)
		_, err = b.Write([]byte("x"))
		assert.ErrorIs(t, err, net.ErrClosed)
		_, err = k.listener.Accept()
		assert.ErrorIs(t, err, net.ErrClosed)
		_, err = Dial(t.Context(), k.server, k.addr())
		assert.ErrorIs(t, err, net.ErrClosed)
		_, err = Listen(k.server, n.AnyPort())
		assert.ErrorIs(t, err, net.ErrClosed)
		assert.NoError(t, b.Close())
	})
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
			time.AfterFunc(endGrace/2, func() { d.hold(false) })
			require.NoError(t, a.Close())
			require.NoError(t, k.client.Close())
			expectStream(t, b, "held", nil)
		},
		"then it lingers": func(t *testing.T, d *nic, k link, a, b *Conn) {
			start := time.Now()
			require.NoError(t, a.Close())
			assert.Equal(t, endGrace, time.Since(start))
			time.AfterFunc(linger/2, func() { d.hold(false) })
			require.NoError(t, k.client.Shutdown(t.Context()))
			expectStream(t, b, "held", nil)
		},
		"but not for ever": func(t *testing.T, _ *nic, k link, a, b *Conn) {
			require.NoError(t, a.Close())
			expectStream(t, b, "", io.ErrUnexpectedEOF)
			synctest.Wait()
			assert.Zero(t, k.client.Stats().Alive)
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

func expectStream(t *testing.T, c net.Conn, want string, end error) {
	t.Helper()
	got, err := io.ReadAll(c)
	assert.Equal(t, want, string(got))
	assert.ErrorIs(t, err, end)
}

func TestTransfersRegisterNothing(t *testing.T) {
	d, n := nicNet(t)
	_, a, b := pipe(t, n)
	buf := make([]byte, 100<<10)
	for range 10 {
		write(t, a, buf)
		_, err := io.ReadFull(b, buf)
		require.NoError(t, err)
	}
	require.NoError(t, a.Close())
	assert.EqualValues(t, 2, d.registrations.Load(), "one for each end")
}

func TestBadFrames(t *testing.T) {
	full := "\x01\x00" + string(make([]byte, maxPayload))
	for name, frames := range map[string][]string{
		"no header":          {"\x01"},
		"unknown kind":       {"\x09\x00"},
		"empty data":         {"\x01\x00"},
		"credits not spent":  {"\x02\x04"},
		"empty credit frame": {"\x02\x00"},
		"end with a payload": {"\x03\x00x"},
		"data after the end": {"\x03\x00", "\x01\x00x"},
		"no credit":          {full, full, full, full, full, full, full, full, full},
		"too long":           {full + "x"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				peer, c := newLink(t, simNet(t), ListenConfig{}).rawClient(t)
				for _, frame := range frames {
					assert.Equal(t, endpoint.Connected, peer.State())
					peer.Send([]byte(frame))
					synctest.Wait()
				}
				assert.Equal(t, endpoint.Disconnected, peer.State())
				want := cm.ErrProtocol
				if name == "too long" {
					want = cm.ErrTooLong
				}
				_, err := c.Write([]byte("x"))
				assert.ErrorIs(t, err, want)
				if _, err := io.ReadAll(c); name != "data after the end" {
					assert.ErrorIs(t, err, want)
				}
			})
		})
	}
}

func TestPeerThatTakesNoCreditFramesIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, n := nicNet(t)
		_, a, b := pipe(t, n)
		d.hold(true)
		for range 1000 {
			b.ep.Send([]byte("\x01\x00x"))
			synctest.Wait()
		}
		_, err := io.ReadAll(a)
		assert.ErrorIs(t, err, cm.ErrLimit)
	})
}

func TestArrivedDataOutlivesShutdown(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		k, dialed, accepted := pipe(t, n)
		write(t, dialed, []byte("last words"))
		require.NoError(t, dialed.Close())
		require.NoError(t, k.server.Shutdown(testnet.Context(t)))
		got, err := io.ReadAll(accepted)
		require.NoError(t, err)
		assert.Equal(t, "last words", string(got))
	})
}
