package auto

import (
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/cmwire"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/cm/sim"
)

// simHost is the driver of a host that has one device on a simulated fabric, and uses no shared memory.
type simHost struct {
	paths  Paths
	tls    *tls.Config
	device atomic.Pointer[sim.Device]
	err    error // of looking for devices
}

func (h *simHost) Open(options cm.Options) (cm.Transport, error) {
	return Driver{Paths: h.paths, TLS: h.tls}.open(options, system{
		newSocket: newSocket,
		devices: func() ([]rdmacm.Device, error) {
			if h.err != nil {
				return nil, h.err
			}
			addrs := []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("127.0.0.1")}
			return []rdmacm.Device{{Name: "sim0", Kind: "RoCE", Addrs: addrs}}, nil
		},
		deviceDriver: func(string, time.Duration) cm.Driver { return h.device.Load() },
	})
}

// simHosts returns a client's and a server's.
func simHosts(t *testing.T) (*sim.Fabric, [2]*simHost) {
	fabric, hosts := sim.NewFabric(sim.Config{}), [2]*simHost{{paths: RDMA | TCP}, {paths: RDMA | TCP}}
	for _, h := range hosts {
		h.device.Store(fabric.NewDevice())
	}
	t.Cleanup(func() {
		assert.Empty(t, fabric.Violations())
		assert.Zero(t, fabric.Stats().IDs)
	})
	return fabric, hosts
}

func TestConnectDoesNotWaitForTheMove(t *testing.T) {
	fabric, hosts := simHosts(t)
	slow := fabric.Hold(sim.Connect)
	defer slow.Clear()
	d := newDuo(t, hosts[0], hosts[1]).connect(t)
	d.awaitPath(t, "tcp", "rdma: it is being set up")
	tr := d.newTraffic(t)
	tr.during(slow.Clear)
	d.awaitPath(t, "rdma:sim0", "shm: ")
	tr.round()
	assert.Equal(t, []int{1, 1}, []int{d.client.links().OnRDMA, d.server.links().OnRDMA})
}

func TestDeviceIsRemovedAndComesBack(t *testing.T) {
	t.Parallel()
	for i, name := range []string{"client", "server"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fabric, hosts := simHosts(t)
			d := newDuo(t, hosts[0], hosts[1]).connect(t)
			d.awaitPath(t, "rdma:sim0", "")
			tr := d.newTraffic(t)
			tr.during(hosts[i].device.Swap(fabric.NewDevice()).Remove)
			assert.Positive(t, d.client.links().StepsDown)
			d.awaitPath(t, "rdma:sim0", "")
			tr.round()
		})
	}
}

func TestOnlyRDMAOutlivesAPartition(t *testing.T) { withAndWithoutTLS(t, testOnlyRDMA) }

func testOnlyRDMA(t *testing.T, config *tls.Config) {
	_, hosts := simHosts(t)
	hosts[0].tls, hosts[1].tls = config, config
	hosts[0].paths = RDMA
	d := newDuo(t, hosts[0], hosts[1]).connect(t)
	d.awaitPath(t, "rdma:sim0", "")
	tr := d.newTraffic(t)
	for range 5 {
		tr.during(func() { hosts[0].device.Load().Partition(nil).Clear() })
	}
	assert.Positive(t, d.client.links().WireChanges)
	assert.Zero(t, d.client.links().StepsDown+d.server.links().StepsDown)
}

func TestTroubleWithADeviceIsAReason(t *testing.T) {
	for i := range 2 {
		for _, call := range []sim.Call{sim.Register, sim.Open, "look"} {
			_, hosts := simHosts(t)
			if trouble := errors.New("raise ulimit -l\x1b[2J"); call == "look" {
				hosts[i].err = trouble
			} else {
				hosts[i].device.Load().Fail(call, trouble)
			}
			d := newDuo(t, hosts[0], hosts[1]).connect(t)
			d.awaitPath(t, "tcp", "raise ulimit -l")
			assert.NotContains(t, d.client.ep.Stats().PathNote+d.server.ep.Stats().PathNote, "\x1b")
			d.ping(t)
		}
	}
}

func TestCloseDuringAMoveToADevice(t *testing.T) {
	for _, lost := range []cm.EventKind{cm.EventRequest, cm.EventEstablished} {
		for closer := range 2 {
			fabric, hosts := simHosts(t)
			fault := fabric.Drop(lost)
			d := newDuo(t, hosts[0], hosts[1]).connect(t)
			<-fault.Hit()
			abandon(d.sides()[closer])
			assert.Zero(t, d.sides()[closer].links().Open)
			abandon(d.sides()[1-closer])
		}
	}
}

// queueDoor leaves each answer to the test.
type queueDoor struct {
	link.Door
	answers chan link.Answer
}

func (d queueDoor) Take(_ net.Addr, answer link.Answer) { d.answers <- answer }

func TestLinkWaitsForNoWireThatADeviceHasFailed(t *testing.T) {
	_, hosts := simHosts(t)
	ln := &listener{carrier: new(carrier), links: make(map[linkID]*server)}
	s := ln.newServer(allPaths, true)
	defer s.end()
	device, door, trouble := must(cmwire.Open(hosts[0].device.Load(), cm.Options{})), queueDoor{answers: make(chan link.Answer, 1)}, errors.New("trouble")
	defer device.Close()
	hosts[0].device.Load().Fail(sim.Accept, trouble)
	inner := must(device.ListenForLinks(anyPort, door, func(token []byte) ([]byte, func(link.Wire) error, error) {
		return ln.verify(RDMA, "sim0", token)
	}))
	defer inner.Destroy()
	var client sync.WaitGroup
	defer client.Wait()
	token, check := s.secret.token(RDMA, 1)
	client.Go(func() {
		_, err := device.Attach(patient(t), link.Target{Addr: inner.Addr().String()}, token, check)
		assert.Error(t, err)
	})
	_, err := (<-door.answers)(patient(t), nil)
	require.ErrorIs(t, err, trouble)
	assert.False(t, s.Moving())
}

func TestListenerOnLoopbackOpensNothingElse(t *testing.T) {
	fabric, hosts := simHosts(t)
	calls := fabric.Trace()
	o := newMockLink(t, must(provider(t, hosts[1]).Listen(anyPort)), allPaths).Offers
	assert.Empty(t, o.TCP)
	require.Len(t, o.RDMA, 1)
	assert.True(t, o.RDMA[0].Addr.Addr().IsLoopback())
	assert.Len(t, slices.DeleteFunc(calls.Take(), func(c sim.Call) bool { return c != sim.Listen }), 1)
}
