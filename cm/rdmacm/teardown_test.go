//go:build rdma && guest

package rdmacm_test

import (
	"math/rand/v2"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// dawdler waits for a random part of a handshake. It adapts to the machine's speed, so
// that about a quarter of its waits see the end.
type dawdler struct {
	*rand.Rand
	longest time.Duration
}

func newDawdler(seed1, seed2 uint64) *dawdler {
	return &dawdler{rand.New(rand.NewPCG(seed1, seed2)), 10 * time.Millisecond}
}

func (d *dawdler) dawdle(req *irp.Request) {
	select {
	case <-req.Done():
		d.longest -= d.longest / 4
	case <-time.After(time.Duration(d.Int64N(int64(d.longest)))):
		d.longest += d.longest/10 + 1
	}
}

// .ci/rdma-guest fails the run if the kernel logs a problem.
func TestFreeAtRandomPointsLeavesNothingInTheKernel(t *testing.T) {
	const callers, each = 8, 125
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		closed := baseline(t, n)
		client, server := n.Provider(t, defaults), n.Provider(t, defaults)
		l := n.Listen(t, server)
		open := countResources(t, n)

		var calling, serving sync.WaitGroup
		var requests, connections atomic.Int64
		for i := range uint64(callers) {
			serving.Go(func() {
				r := newDawdler(i, 1)
				for ep, err := l.GetRequest(t.Context()); err == nil; ep, err = l.GetRequest(t.Context()) {
					requests.Add(1)
					if ep.Recv(make([]byte, 8)); r.IntN(8) > 0 {
						r.dawdle(ep.Accept(cm.Params{}))
					}
					ep.Free()
				}
			})
			calling.Go(func() {
				r := newDawdler(i, 2)
				for range each {
					ep, err := client.NewEndpoint()
					if !assert.NoError(t, err) {
						return
					}
					ep.Recv(make([]byte, 8<<r.IntN(12)))
					connect := ep.Connect(l.Addr().String(), cm.Params{})
					if r.dawdle(connect); r.IntN(2) == 0 {
						connect.Cancel() // unlike Free, it overlaps a device call
					}
					if ep.Free(); connect.Err() == nil {
						connections.Add(1)
					}
				}
			})
		}
		calling.Wait()
		t.Logf("of %d endpoints, %d reached the listener and %d connected", callers*each, requests.Load(), connections.Load())
		assert.Greater(t, connections.Load(), int64(20))
		assert.Less(t, requests.Load(), int64(callers*each))

		assert.EventuallyWithT(t, func(c *assert.CollectT) {
			now := countResources(t, n)
			assert.Equal(c, open.QP, now.QP, "queue pairs, with the providers still open")
			assert.Equal(c, open.IDs, now.IDs, "ids, with the providers still open")
		}, testnet.Patience, 100*time.Millisecond)
		require.NoError(t, server.Close())
		serving.Wait()
		require.NoError(t, client.Close())
		assert.Equal(t, closed, countResources(t, n))
	})
}

// The device is a spare one, which the test makes.
func TestRemovalUnderTraffic(t *testing.T) {
	for kind, host := range map[string]string{"rxe": "198.51.100.1", "siw": "198.51.100.129"} {
		t.Run(kind, func(t *testing.T) {
			link, device := "spare-"+kind, kind+"-spare"
			require.Empty(t, run(t, "ip link add", link, "up type dummy"))
			t.Cleanup(func() { assert.Empty(t, run(t, "ip link delete", link)) })
			require.Empty(t, run(t, "ip addr add", host+"/25 dev", link))
			require.Empty(t, run(t, "rdma link add", device, "type", kind, "netdev", link))

			n := &testnet.Net{Driver: rdmacm.Driver{Device: device}, Host: host}
			c := n.Pair(t)
			onlyWildcard := n.Provider(t, defaults)
			wildcard, err := onlyWildcard.Listen("0.0.0.0:0")
			require.NoError(t, err)
			region, err := c.Server.Alloc(64<<10, cm.RemoteRead|cm.RemoteWrite)
			require.NoError(t, err)
			idle, err := c.Client.NewEndpoint()
			require.NoError(t, err)
			unanswered, err := c.Client.NewEndpoint()
			require.NoError(t, err)
			pending := []*irp.Request{
				idle.Recv(make([]byte, 8)), c.Active.Recv(make([]byte, 8)), c.Passive.Recv(make([]byte, 1<<20)),
				c.Active.NotifyDisconnect(), c.Passive.NotifyDisconnect(),
			}
			connect := unanswered.Connect(c.Listener.Addr().String(), cm.Params{})
			_, err = c.Listener.GetRequest(testnet.Context(t))
			require.NoError(t, err)

			var traffic sync.WaitGroup
			var moved atomic.Int64
			ctx := testnet.Context(t)
			for _, transfer := range []func([]byte, cm.Remote) *irp.Request{c.Active.Read, c.Active.Write} {
				traffic.Go(func() {
					var err error
					for b := make([]byte, 64<<10); err == nil && ctx.Err() == nil; moved.Add(1) {
						err = transfer(b, region.Remote()).Wait(ctx)
					}
					assert.ErrorIs(t, err, cm.ErrDeviceRemoved)
				})
			}
			require.Eventually(t, func() bool { return moved.Load() > 10 }, testnet.Patience, time.Millisecond)

			deleted, _ := start(t, "rdma link delete", device)
			traffic.Wait()
			for _, req := range append(pending, connect) {
				assert.ErrorIs(t, req.Wait(ctx), cm.ErrDeviceRemoved)
			}
			for _, l := range []*endpoint.Listener{c.Listener, wildcard} {
				_, err = l.GetRequest(ctx)
				assert.ErrorIs(t, err, cm.ErrDeviceRemoved)
			}
			_, err = c.Client.Dial(ctx, net.JoinHostPort(host, "1"), cm.Params{})
			assert.ErrorIs(t, err, cm.ErrDeviceRemoved)

			for _, p := range []*endpoint.Provider{c.Server, c.Client, onlyWildcard} {
				assert.NoError(t, p.Close())
			}
			assert.Empty(t, deleted(), "the command ends only when this process has let go of the device")
			assert.False(t, strings.Contains(run(t, "rdma link"), device))
		})
	}
}

// One that fails to end is in the same state. The runtime would panic on collecting its pinner.
func TestRegistrationOutlivesItsTransport(t *testing.T) {
	func() {
		tr, err := rxe(t).Driver.Open(cm.Options{})
		require.NoError(t, err)
		_, err = tr.Register(make([]byte, 8192), cm.Local)
		require.NoError(t, err)
		require.ErrorIs(t, tr.Close(t.Context()), syscall.EBUSY)
	}()
	for range 3 {
		collected := make(chan struct{})
		runtime.SetFinalizer(new([32]byte), func(*[32]byte) { close(collected) })
		runtime.GC()
		<-collected
	}
}

// There are more of them than may wait at once.
func TestFloodOfRefusals(t *testing.T) {
	n := rxe(t)
	client := n.Provider(t, defaults)
	tr, err := n.Driver.Open(cm.Options{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, tr.Close(t.Context())) }()
	l, err := tr.Listen(net.JoinHostPort(n.Host, "0"), refuser{})
	require.NoError(t, err)
	defer l.Destroy()
	before := countResources(t, n)

	connects := map[*endpoint.Endpoint]*irp.Request{}
	for range 200 {
		ep, err := client.NewEndpoint()
		require.NoError(t, err)
		connects[ep] = ep.Connect(l.Addr().String(), cm.Params{})
	}
	for ep, connect := range connects {
		require.ErrorIs(t, connect.Wait(testnet.Context(t)), cm.ErrRefused)
		ep.Free()
	}
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Equal(c, before.IDs, countResources(t, n).IDs)
	}, testnet.Patience, 100*time.Millisecond)
}

type refuser struct{}

func (refuser) Request(cm.ID, cm.Event) cm.Sink { return nil }
func (refuser) Fail(error)                      {}

func (refuser) Dropped(net.Addr, error) {}

func (refuser) Plain(*net.TCPConn, []byte) bool { return false }
