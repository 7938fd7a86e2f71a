package rdmanet

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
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
	"github.com/wv/wv/tests/testnet"
)

func TestNettest(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, n *testnet.Net) {
		t.Parallel()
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
	each(t, func(t *testing.T, n *testnet.Net) {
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

func TestCloseWrite(t *testing.T) {
	each(t, func(t *testing.T, n *testnet.Net) {
		_, a, b := pipe(t, n)
		write(t, a, []byte("question"))
		require.NoError(t, a.CloseWrite())
		require.NoError(t, a.CloseWrite())
		_, err := a.Write([]byte("more"))
		assert.ErrorIs(t, err, syscall.EPIPE)

		got, err := io.ReadAll(b)
		require.NoError(t, err)
		assert.Equal(t, "question", string(got))

		answer := random(3 * maxUnread) // needs credits from the side that has ended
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
	t.Parallel()
	for name, peerWrites := range map[string]bool{"late reader": false, "writing peer": true} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, n *testnet.Net) {
				for _, size := range []int{1, 1000, minWindow, minWindow, maxUnread} {
					want := random(size)
					k, a, b := pipe(t, n)
					var wg sync.WaitGroup
					if peerWrites {
						wg.Go(func() {
							for err := error(nil); err == nil; {
								_, err = b.Write(make([]byte, 1000))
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
	each(t, func(t *testing.T, n *testnet.Net) {
		k, a, b := pipe(t, n)
		write(t, a, []byte("half a mess"))
		require.NoError(t, k.client.Close())

		got, err := io.ReadAll(b)
		assert.Equal(t, "half a mess", string(got))
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.ErrorIs(t, err, cm.ErrDisconnected)
		assert.ErrorIs(t, err, syscall.ECONNRESET)
		assert.NotErrorIs(t, err, io.EOF)
		_, err = b.WriteTo(io.Discard)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
		_, err = b.Write([]byte("x"))
		assert.ErrorIs(t, err, cm.ErrDisconnected)
		assert.ErrorIs(t, err, syscall.ECONNRESET)
		assert.ErrorIs(t, err, syscall.EPIPE)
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
	each(t, func(t *testing.T, n *testnet.Net) {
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

func TestArrivedDataOutlivesShutdown(t *testing.T) {
	each(t, func(t *testing.T, n *testnet.Net) {
		k, dialed, accepted := pipe(t, n)
		write(t, dialed, []byte("last words"))
		require.NoError(t, dialed.Close())
		require.NoError(t, accepted.SetReadDeadline(time.Now()))
		require.NoError(t, k.server.Shutdown(testnet.Context(t)))
		_ = accepted.SetReadDeadline(time.Time{})
		got, err := io.ReadAll(accepted)
		require.NoError(t, err)
		assert.Equal(t, "last words", string(got))
	})
}

func TestWriteToAPeerThatHasClosed(t *testing.T) {
	each(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		_, a, b := pipe(t, n)
		require.NoError(t, b.Close())
		expectStream(t, a, "", nil)
		_ = a.ep.NotifyDisconnect().Wait(testnet.Context(t))
		_, err := a.Write([]byte("x"))
		assert.ErrorIs(t, err, syscall.EPIPE)
		assert.NotErrorIs(t, err, syscall.ECONNRESET)
		assert.ErrorIs(t, a.CloseWrite(), syscall.EPIPE)
		assert.NoError(t, a.Close())
	})
}

func TestCloseWriteEndsABlockedWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, a, b := pipe(t, simNet(t))
		want := random(1 << 20)
		written := make(chan int)
		go func() {
			n, err := a.Write(want)
			assert.ErrorIs(t, err, syscall.EPIPE)
			written <- n
		}()
		synctest.Wait()
		require.NoError(t, a.CloseWrite())
		expectStream(t, b, string(want[:<-written]), nil)
	})
}

// Whenever either side closes, the other reads a start of what was written, and io.EOF only if
// that is all that the Writes have counted.
func TestCloseAtRandomMoments(t *testing.T) {
	want := random(1 << 20)
	each(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		k, rng := newLink(t, n, ListenConfig{}), rand.New(rand.NewPCG(1, 1))
		for range 12 {
			a, b := k.connect(t)
			var wg sync.WaitGroup
			var written int
			size, closeAt := 1+rng.IntN(1<<rng.IntN(20)), rng.IntN(1<<rng.IntN(17))
			wg.Go(func() {
				for n, err := 0, error(nil); err == nil && written < len(want); written += n {
					n, err = a.Write(want[written:min(len(want), written+size)])
				}
			})
			wg.Go(func() { _, _ = io.Copy(io.Discard, a) })
			got := make([]byte, closeAt)
			_, err := io.ReadFull(b, got)
			require.NoError(t, err)
			ending := rng.IntN(3)
			wg.Go(func() { []func(){func() { _ = a.Close() }, func() { _ = b.Close() }, a.ep.Free}[ending]() })
			rest, err := io.ReadAll(b)
			_ = b.Close()
			wg.Wait()
			_ = a.Close()

			got = append(got, rest...)
			require.True(t, bytes.HasPrefix(want, got), "the data differs")
			require.Equal(t, ending == 0, err == nil, "ending %d: %v", ending, err)
			if err == nil {
				require.Len(t, got, written)
			}
		}
		assert.EventuallyWithT(t, func(c *assert.CollectT) {
			assert.Zero(c, k.client.Stats().Alive)
			assert.Zero(c, k.server.Stats().Regions+k.server.Stats().Endpoints)
		}, testnet.Patience, time.Millisecond)
	})
}
