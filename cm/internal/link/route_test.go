package link

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/endpoint"
)

// dialWithin gives a Dial that long.
func (w *world) dialWithin(d time.Duration, addr string) (*endpoint.Endpoint, error) {
	ctx, cancel := context.WithTimeout(w.ctx, d)
	defer cancel()
	return w.client.Dial(ctx, addr, noData)
}

// slowDoor answers each client after 100 ms.
type slowDoor struct{ Door }

func (d slowDoor) Take(remote net.Addr, answer Answer) {
	time.AfterFunc(100*time.Millisecond, func() { d.Door.Take(remote, answer) })
}

func TestCallersWhoGiveUpShareASetUp(t *testing.T) {
	inWorld(t, setting{}, func(w *world) {
		w.acceptAll(w.listener)
		addr := netip.MustParseAddrPort(serverAddr)
		w.net.doors[addr] = slowDoor{w.net.doors[addr]}
		var err error
		for range 20 {
			_, err = w.dialWithin(7*time.Millisecond, serverAddr)
		}
		assert.NoError(w, err)
		assert.Len(w, w.net.dialled, 1)
		sleep(time.Second)
	})
}

func TestASetUpThatNobodyWaitsForIsGivenUp(t *testing.T) {
	inWorld(t, setting{}, func(w *world) {
		w.rawServer().wire = new(mockWire)
		for _, end := range []func(){func() { sleep(attemptInterval) }, func() { require.NoError(w, w.client.Close()) }} {
			began := time.Now()
			_, err := w.dialWithin(time.Millisecond, otherAddr)
			require.ErrorIs(w, err, context.DeadlineExceeded)
			sleep(0)
			require.Equal(w, 1, w.client.Stats().Links.Open)
			end()
			assert.Zero(w, w.client.Stats().Links.Open)
			assert.Empty(w, w.client.transport.routes)
			assert.LessOrEqual(w, time.Since(began), attemptInterval+time.Millisecond)
		}
	})
}

func TestALinkThatDoesNotAnswerGetsNoNewConnections(t *testing.T) {
	inWorld(t, setting{path: path{delay: time.Millisecond}}, func(w *world) {
		active, passive := w.connect()
		w.acceptAll(w.listener)
		sleep(10 * time.Second)
		w.wire(0).peer.setStopped(true)
		lost := 0
		for range 10 {
			if _, err := w.dialWithin(time.Second, serverAddr); err != nil {
				lost++
			}
		}
		assert.LessOrEqual(w, lost, 2)
		sleep(time.Minute)
		w.wire(0).peer.setStopped(false)
		w.works(active, passive)
		active.Free()
		sleep(time.Second)
		assert.Equal(w, 1, w.client.Stats().Links.Open, "the old link ends with its last connection")
	})
}

// The whole server hangs, so no other link can be set up either.
func TestALinkGetsConnectionsAgainWhenItAnswers(t *testing.T) {
	inWorld(t, setting{}, func(w *world) {
		active, _ := w.connect()
		w.acceptAll(w.listener)
		_, err := w.net.Listen(serverAddr, &rawPeer{wire: new(mockWire)})
		require.NoError(w, err)
		w.wire(0).peer.setStopped(true)
		active.Send(nil)
		sleep(time.Second)
		_, connect := w.call(w.client, serverAddr)
		sleep(2 * time.Second)
		require.Greater(w, w.client.Stats().Links.Open, 1)
		w.wire(0).peer.setStopped(false)
		assert.LessOrEqual(w, w.await(connect), shortTick)
		sleep(0)
		assert.Equal(w, 1, w.client.Stats().Links.Open)
		assert.EqualValues(w, 1, w.client.Stats().Links.Established)
	})
}

func TestARequestThatFindsNoRoomOnASilentLinkGoesToAnother(t *testing.T) {
	inWorld(t, setting{path: path{buffer: 4 << 10}}, func(w *world) {
		remote := w.region(w.server, 16<<10).Remote()
		writers := make([]*endpoint.Endpoint, 2*maxFilling/(16<<10))
		for i := range writers {
			writers[i], _ = w.connect()
		}
		w.acceptAll(w.listener)
		w.wire(0).peer.setStopped(true)
		for _, ep := range writers {
			ep.Write(make([]byte, 16<<10), remote)
		}
		sleep(0)
		_, err := w.dialWithin(time.Second, serverAddr)
		require.NoError(w, err)
		w.wire(0).peer.setStopped(false)
	})
}

func TestCloseEndsTheSetUpsOfBothSides(t *testing.T) {
	inWorld(t, setting{}, func(w *world) {
		door := w.net.doors[netip.MustParseAddrPort(serverAddr)]
		for _, admitted := range []bool{false, true} {
			door.Take(nil, func(ctx context.Context, admit func() error) (Wire, error) {
				if admitted {
					assert.NoError(w, admit())
				}
				<-ctx.Done()
				return nil, ctx.Err()
			})
		}
		w.rawServer().wire = new(mockWire)
		w.call(w.server, otherAddr)
		require.Equal(w, 3, w.server.Stats().Links.Open)
		began := time.Now()
		require.NoError(w, w.server.Close())
		assert.Equal(w, farewellTime, time.Since(began), "for the client that is admitted")
	})
}

func (w *world) point(name, addr string) {
	w.net.locked(func() { w.net.names[name] = netip.MustParseAddrPort(addr).Addr() })
}

func TestNewConnectionsFollowAName(t *testing.T) {
	for _, interval := range []time.Duration{100 * time.Millisecond, 1900 * time.Millisecond, 3400 * time.Millisecond, 6 * time.Second} {
		inWorld(t, setting{}, func(w *world) {
			w.acceptAll(w.listener)
			w.acceptAll(w.listen(w.newHost(endpoint.Config{}), otherAddr))
			w.point("service", serverAddr)
			first, err := w.dialWithin(time.Second, "service:1")
			require.NoError(w, err)
			w.point("service", otherAddr)
			for moved := time.Now(); time.Since(moved) < 8*time.Second; {
				sleep(interval)
				ep, err := w.dialWithin(time.Second, "service:1")
				require.NoError(w, err)
				if time.Since(moved) >= 5*time.Second {
					require.Equal(w, otherAddr, ep.RemoteAddr().String())
				}
			}
			assert.Equal(w, endpoint.Connected, first.State())
			assert.EqualValues(w, 2, w.client.Stats().Links.Established)
		})
	}
}

func TestAResolverThatHangsHoldsUpAConnectForOnlyASecond(t *testing.T) {
	inWorld(t, setting{}, func(w *world) {
		w.acceptAll(w.listener)
		w.point("service", serverAddr)
		w.net.slowNames = true
		for range 5 {
			_, err := w.dialWithin(attemptInterval+time.Millisecond, "service:1")
			require.NoError(w, err)
			sleep(4 * time.Second)
		}
		assert.EqualValues(w, 1, w.client.Stats().Links.Established)
	})
}

// Requests cross retirements on the path, and their connections change locks as they move.
func TestRequestsThatCrossRetirementsAreSeenOnce(t *testing.T) {
	inWorld(t, setting{path: path{delay: time.Millisecond}}, func(w *world) {
		w.acceptAll(w.listener)
		const dialers, dials = 8, 20
		var running sync.WaitGroup
		for i := range dialers {
			running.Go(func() {
				for range dials {
					time.Sleep(time.Duration(i) * 300 * time.Microsecond)
					_, err := w.dialWithin(time.Second, serverAddr)
					assert.NoError(w, err)
				}
			})
		}
		for range 8 {
			time.Sleep(7 * time.Millisecond)
			w.server.transport.mu.Lock()
			links := w.server.transport.links.Values()
			w.server.transport.mu.Unlock()
			links[len(links)-1].retire()
		}
		running.Wait()
		assert.EqualValues(w, dialers*dials, w.server.Stats().Accepts)
		assert.Greater(w, w.client.Stats().Links.Established, int64(4))
	})
}
