//go:build rdma && guest

package rdmacm_test

import (
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestDevices(t *testing.T) {
	devices, err := rdmacm.Devices()
	require.NoError(t, err)
	assert.Equal(t, []rdmacm.Device{
		{Name: "rxe0", Kind: "RoCE", Addrs: []netip.Addr{netip.MustParseAddr(rxe(t).Host)}},
		{Name: "siw0", Kind: "iWARP", Addrs: []netip.Addr{netip.MustParseAddr(siw(t).Host)}},
	}, devices)
	_, err = rdmacm.Driver{}.Open(cm.Options{})
	require.ErrorContains(t, err, "name one of rxe0, siw0")
}

func TestDepthBeyondTheDevice(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		before := baseline(t, n)
		_, err := rdmacm.Driver{Device: deviceOf(n), QueueDepth: 1 << 24}.Open(cm.Options{})
		require.ErrorIs(t, err, cm.ErrLimit)
		require.Regexp(t, `QueueDepth is 16777216, and the device allows at most 327\d\d: lower it`, err.Error())
		assert.Equal(t, before, countResources(t, n))
	})
}

func TestAddressOfNoDeviceOrAnother(t *testing.T) {
	for n, other := range map[*testnet.Net]*testnet.Net{rxe(t): siw(t), siw(t): rxe(t)} {
		p, ctx := n.Provider(t, defaults), testnet.Context(t)
		before := countResources(t, n)
		for host, cause := range map[string]string{
			"127.0.0.1":   "no RDMA device owns 127.0.0.1",
			"localhost":   "no RDMA device owns",
			"203.0.113.1": "no RDMA device owns 203.0.113.1",
			other.Host:    "belongs to " + deviceOf(other),
		} {
			_, err := p.Listen(net.JoinHostPort(host, "0"))
			assert.ErrorContains(t, err, cause)
			assert.ErrorContains(t, err, n.Host, "the remedy")
		}
		for _, host := range []string{"127.0.0.1", "localhost", other.Host} {
			_, err := p.Dial(ctx, net.JoinHostPort(host, "1"), cm.Params{})
			assert.ErrorIs(t, err, cm.ErrUnreachable)
			assert.ErrorContains(t, err, n.Host, "the remedy")
		}
		assert.Equal(t, before, countResources(t, n))
	}
}

func TestWildcardListenerServesOnlyItsDevice(t *testing.T) {
	for n, other := range map[*testnet.Net]*testnet.Net{rxe(t): siw(t), siw(t): rxe(t)} {
		p, ctx := n.Provider(t, defaults), testnet.Context(t)
		for _, addr := range []string{":0", "0.0.0.0:0"} {
			l, err := p.Listen(addr)
			require.NoError(t, err)
			port := strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
			if addr != ":0" {
				_, err = other.Provider(t, defaults).Dial(ctx, net.JoinHostPort(other.Host, port), cm.Params{})
				require.ErrorIs(t, err, cm.ErrRefused)
			}

			active, err := p.NewEndpoint()
			require.NoError(t, err)
			connect := active.Connect(net.JoinHostPort(n.Host, port), cm.Params{})
			connect.OnComplete(func(error) { _ = l.Close() })
			passive, err := l.GetRequest(ctx)
			require.NoError(t, err, "%s on %s: %v", addr, deviceOf(n), connect.Err())
			require.NoError(t, irp.WaitAll(ctx, passive.Accept(cm.Params{}), connect))
			assert.Equal(t, active.RemoteAddr().String(), passive.LocalAddr().String())
		}
	}
}

// limit lowers a resource limit while f runs.
func limit(t *testing.T, resource int, to uint64, f func()) {
	var old unix.Rlimit
	require.NoError(t, unix.Getrlimit(resource, &old))
	require.NoError(t, unix.Setrlimit(resource, &unix.Rlimit{Cur: to, Max: old.Max}))
	defer func() { require.NoError(t, unix.Setrlimit(resource, &old)) }()
	f()
}

// withoutExemption runs f on a thread that has given up root's right to lock any
// amount of memory. The thread ends with its goroutine.
func withoutExemption(t *testing.T, f func()) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		runtime.LockOSThread()
		header, caps := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		assert.NoError(t, unix.Capget(&header, &caps[0]))
		caps[0].Effective &^= 1 << unix.CAP_IPC_LOCK
		assert.NoError(t, unix.Capset(&header, &caps[0]))
		f()
	})
}

func TestLockedMemoryLimit(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		before := countResources(t, n)

		limit(t, unix.RLIMIT_MEMLOCK, 32<<10, func() {
			withoutExemption(t, func() {
				_, err := c.Client.Alloc(1<<20, cm.RemoteRead)
				for _, err := range []error{err, c.Active.Send(make([]byte, 1<<20)).Err(), c.Active.Send(make([]byte, 100)).Err()} {
					assert.ErrorIs(t, err, cm.ErrLimit)
					assert.ErrorContains(t, err, "the locked-memory limit is 32 KiB: raise it with ulimit -l")
				}
			})
		})
		assert.Equal(t, before, countResources(t, n))
		require.NoError(t, irp.WaitAll(testnet.Context(t), c.Passive.Recv(make([]byte, 8)), c.Active.Send([]byte("small"))))
	})
}

// Each higher limit on descriptors lets Open get a step further before it fails.
func TestFailureHalfwayReleasesWhatWasMade(t *testing.T) {
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(entries)
	}
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		before, open := baseline(t, n), descriptors()
		var p *endpoint.Provider
		failures := map[string]bool{}
		for most := open; p == nil; most++ {
			require.Less(t, most, open+50)
			require.Equal(t, open, descriptors())
			limit(t, unix.RLIMIT_NOFILE, uint64(most), func() {
				var err error
				if p, err = endpoint.Open(n.Driver, defaults); err != nil {
					failures[err.Error()] = true
				}
			})
		}
		require.NoError(t, p.Close())
		assert.GreaterOrEqual(t, len(failures), 2)
		assert.Equal(t, before, countResources(t, n))
	})
}

func TestSendFromReadOnlyMemory(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		b, err := unix.Mmap(-1, 0, 64<<10, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		require.NoError(t, err)
		defer func() { require.NoError(t, unix.Munmap(b)) }()
		copy(b, "read-only")
		require.NoError(t, unix.Mprotect(b, unix.PROT_READ))

		got := make([]byte, len(b))
		require.NoError(t, irp.WaitAll(testnet.Context(t), c.Passive.Recv(got), c.Active.Send(b)))
		assert.Equal(t, b, got)
	})
}

// There are more than fit on one completion queue, and than siw's library can map by itself.
func TestManyConnections(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		var reqs []*irp.Request
		for range 100 {
			active, passive := testnet.Connect(t, c.Client, c.Listener)
			reqs = append(reqs, passive.Recv(make([]byte, 8)), active.Send([]byte("hello")))
		}
		require.NoError(t, irp.WaitAll(testnet.Context(t), reqs...))
		assert.Less(t, countResources(t, n).CQ, 12, "completion queues are shared")
	})
}

func TestPortInUseWithAWildcard(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, defaults)
		for _, hosts := range [][2]string{{"", ""}, {"0.0.0.0", n.Host}, {n.Host, "0.0.0.0"}} {
			_, port := unusedAddr(n)
			_, err := p.Listen(net.JoinHostPort(hosts[0], port))
			require.NoError(t, err)
			_, err = p.Listen(net.JoinHostPort(hosts[1], port))
			assert.ErrorIs(t, err, unix.EADDRINUSE, "%q", hosts)
		}
	})
}

type eventChan chan cm.Event

func (c eventChan) Event(e cm.Event) { c <- e }

// The routing table prefers the first device. Its links are dummies, so any address resolves.
func TestTwoDevicesOnOneSubnet(t *testing.T) {
	for _, kind := range []string{"rxe", "siw"} {
		t.Run(kind, func(t *testing.T) {
			for i, name := range []string{"first", "second"} {
				require.Empty(t, run(t, "ip link add", name, "up type dummy"))
				t.Cleanup(func() { assert.Empty(t, run(t, "ip link delete", name)) })
				require.Empty(t, run(t, "ip addr add", "198.51.100."+strconv.Itoa(i+1)+"/24 dev", name))
				require.Empty(t, run(t, "rdma link add", kind+name, "type", kind, "netdev", name))
			}
			tr, err := rdmacm.Driver{Device: kind + "second"}.Open(cm.Options{})
			require.NoError(t, err)
			events := make(eventChan, 2)
			id, err := tr.NewID(events)
			require.NoError(t, err)
			_, err = id.Resolve("198.51.100.3:1")
			require.NoError(t, err)
			assert.Equal(t, cm.Event{Kind: cm.EventResolved}, <-events)
			id.Destroy()
			require.NoError(t, tr.Close(t.Context()))

			// Only a provider that sees a removal makes librdmacm let go of the device.
			for _, name := range []string{"first", "second"} {
				p := (&testnet.Net{Driver: rdmacm.Driver{Device: kind + name}}).Provider(t, defaults)
				l, err := p.Listen("0.0.0.0:0")
				require.NoError(t, err)
				deleted, _ := start(t, "rdma link delete", kind+name)
				_, err = l.GetRequest(testnet.Context(t))
				require.ErrorIs(t, err, cm.ErrDeviceRemoved)
				require.NoError(t, p.Close())
				require.Empty(t, deleted())
			}
		})
	}
}
