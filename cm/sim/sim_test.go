package sim_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/cm/sim"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	for name, config := range map[string]sim.Config{"no delay": {}, "delay": {DeviceDelay: 100 * time.Microsecond}, "seed": {Seed: 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fabric := sim.NewFabric(config)
			cmtest.Run(t, cmtest.Config{Driver: fabric, Host: "127.0.0.1"})
			assert.Empty(t, fabric.Violations())
			assert.Zero(t, fabric.Stats().IDs)
		})
	}
}

// peer is a sink of both kinds that keeps what it is given.
type peer struct {
	id   cm.ID
	last cm.Event
}

func (p *peer) Event(e cm.Event)        { p.last = e }
func (p *peer) Fail(error)              {}
func (p *peer) Dropped(net.Addr, error) {}

func (p *peer) Plain(*net.TCPConn, []byte) bool { return false }

func (p *peer) Request(id cm.ID, e cm.Event) cm.Sink {
	p.id, p.last = id, e
	return p
}

func open(t *testing.T, config sim.Config) (*sim.Fabric, cm.Transport) {
	fabric := sim.NewFabric(config)
	device, err := fabric.Open(cm.Options{})
	require.NoError(t, err)
	return fabric, device
}

func listen(t *testing.T, device cm.Transport, addr string) (cm.Listener, *peer) {
	server := new(peer)
	l, err := device.Listen(addr, server)
	require.NoError(t, err)
	return l, server
}

func resolve(t *testing.T, device cm.Transport, addr string) *peer {
	client := new(peer)
	var err error
	client.id, err = device.NewID(client)
	require.NoError(t, err)
	_, err = client.id.Resolve(addr)
	require.NoError(t, err)
	return client
}

func TestDelaysOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric, device := open(t, sim.Config{DeviceDelay: time.Second})
		_, server := listen(t, device, "host:1")
		start := time.Now()
		var wg sync.WaitGroup
		for range 3 {
			client := resolve(t, device, "host:1")
			wg.Go(func() { assert.NoError(t, client.id.Connect(cm.Params{})) })
		}
		synctest.Wait()
		assert.Equal(t, 3, fabric.Stats().IDs, "no request arrives before the delay is over")
		wg.Wait()
		assert.Equal(t, time.Second, time.Since(start))
		require.NoError(t, server.id.Accept(cm.Params{}))
		assert.Equal(t, 2*time.Second, time.Since(start))
		assert.Equal(t, sim.Stats{IDs: 6, Delays: 4, Delayed: 4 * time.Second}, fabric.Stats())
	})
}

func TestTrapsEveryCallAfterDestroy(t *testing.T) {
	for name, call := range map[string]func(cm.ID){
		"Bind":       func(id cm.ID) { _, _ = id.Bind(":0") },
		"Resolve":    func(id cm.ID) { _, _ = id.Resolve("host:1") },
		"Connect":    func(id cm.ID) { _ = id.Connect(cm.Params{}) },
		"Establish":  func(id cm.ID) { _ = id.Establish() },
		"Accept":     func(id cm.ID) { _ = id.Accept(cm.Params{}) },
		"Reject":     func(id cm.ID) { _ = id.Reject(nil) },
		"Post":       func(id cm.ID) { _ = id.Post(&cm.Op{Kind: cm.OpRecv}) },
		"Disconnect": func(id cm.ID) { id.Disconnect(nil) },
		"Destroy":    cm.ID.Destroy,
	} {
		fabric, device := open(t, sim.Config{})
		id := resolve(t, device, "host:1").id
		id.Destroy()
		call(id)
		assert.Equal(t, sim.Stats{UseAfterDestroy: 1}, fabric.Stats(), name)
		assert.EqualError(t, errors.Join(fabric.Violations()...), "sim: "+name+" used a destroyed id")
	}
}

func TestTrapsDestroyDuringACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric, device := open(t, sim.Config{DeviceDelay: time.Second})
		id := resolve(t, device, "host:1").id
		time.AfterFunc(time.Millisecond, id.Destroy)
		require.ErrorContains(t, id.Connect(cm.Params{}), "destroyed id")
		assert.Equal(t, 1, fabric.Stats().UseAfterDestroy)
	})
}

func TestRecordsOtherBreaches(t *testing.T) {
	register := func(d cm.Transport) cm.Registration {
		r, err := d.Register(make([]byte, 1), cm.Local)
		require.NoError(t, err)
		return r
	}
	for want, breach := range map[string]func(cm.Transport){
		"Establish out of order": func(d cm.Transport) { _ = resolve(t, d, "host:1").id.Establish() },
		"57 bytes of private data": func(d cm.Transport) {
			_ = resolve(t, d, "host:1").id.Connect(cm.Params{PrivateData: make([]byte, 57)})
		},
		"closed before 1 ids, 1 listeners and 1 registrations": func(d cm.Transport) {
			resolve(t, d, "host:1")
			listen(t, d, ":0")
			register(d)
			_ = d.Close(context.Background())
		},
		"Close on a closed transport": func(d cm.Transport) { _, _ = d.Close(context.Background()), d.Close(context.Background()) },
		"NewID on a closed transport": func(d cm.Transport) {
			_ = d.Close(context.Background())
			_, _ = d.NewID(new(peer))
		},
		"listener destroyed twice": func(d cm.Transport) {
			l, _ := listen(t, d, ":0")
			l.Destroy()
			l.Destroy()
		},
		"registration closed twice": func(d cm.Transport) {
			r := register(d)
			_, _ = r.Close(), r.Close()
		},
	} {
		fabric, device := open(t, sim.Config{})
		breach(device)
		require.Len(t, fabric.Violations(), 1, want)
		assert.ErrorContains(t, fabric.Violations()[0], want)
	}
}

func TestKeepsTheFirstHundredViolations(t *testing.T) {
	fabric, device := open(t, sim.Config{})
	id := resolve(t, device, "host:1").id
	for range 151 {
		id.Destroy()
	}
	assert.Len(t, fabric.Violations(), 100)
	assert.Equal(t, 150, fabric.Stats().UseAfterDestroy)
}

func TestAddresses(t *testing.T) {
	for _, c := range []struct {
		listen, other string
		overlap       bool
	}{
		{"db:1", "DB:1", true},
		{"localhost:1", "127.0.0.1:1", true},
		{"127.0.0.1:1", "[::ffff:127.0.0.1]:1", true},
		{"[::1]:1", "[0:0::1]:1", true},
		{":1", "db:1", true},
		{"[::]:1", "127.0.0.1:1", true},
		{"127.0.0.1:1", ":1", true},
		{"db:1", "db:2", false},
		{"db:1", "cache:1", false},
		{"127.0.0.1:1", "[::1]:1", false},
	} {
		_, device := open(t, sim.Config{})
		l, server := listen(t, device, c.listen)
		assert.Equal(t, "sim", l.Addr().Network())
		client := resolve(t, device, c.other)
		require.NoError(t, client.id.Connect(cm.Params{}))
		assert.Equal(t, c.overlap, server.last.Kind == cm.EventRequest, "%+v", c)
		assert.Equal(t, !c.overlap, errors.Is(client.last.Err, cm.ErrRefused), "%+v", c)
		_, err := device.Listen(c.other, server)
		assert.Equal(t, c.overlap, errors.Is(err, syscall.EADDRINUSE), "%+v", c)
	}
}

func TestPortsRunOutAndComeBack(t *testing.T) {
	_, device := open(t, sim.Config{})
	first, server := listen(t, device, ":0")
	var err error
	for i := 0; i < 1<<16 && err == nil; i++ {
		_, err = device.Listen(":0", server)
	}
	require.ErrorIs(t, err, syscall.EADDRINUSE)
	first.Destroy()
	again, _ := listen(t, device, ":0")
	assert.Equal(t, first.Addr(), again.Addr())
}
