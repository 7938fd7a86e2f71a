package serve

import (
	"bytes"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/cmd/wvsim/load"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, driver cm.Driver) *endpoint.Provider {
	return (&testnet.Net{Driver: driver}).Provider(t, endpoint.Config{})
}

type served struct{ Connections, Messages int64 }

// serve starts a server, and returns its address and a function that stops it.
func serve(t *testing.T, driver cm.Driver) (addr string, stop func() served) {
	s, err := Start(driver, endpoint.Config{}, harness.AnyPort)
	require.NoError(t, err)
	return s.Addr(), func() served {
		assert.NoError(t, s.Close())
		return served{s.Connections.Load(), s.Messages.Load()}
	}
}

func dial(t *testing.T, p *endpoint.Provider, addr string) *endpoint.Endpoint {
	t.Helper()
	ep, err := p.Dial(t.Context(), addr, cm.Params{PrivateData: []byte("hello")})
	require.NoError(t, err)
	assert.Equal(t, "hello", string(bytes.TrimRight(ep.PrivateData(), "\x00")))
	return ep
}

// echoWindow sends a whole window before it looks at the echoes.
func echoWindow(t *testing.T, ep *endpoint.Endpoint, size int) {
	t.Helper()
	var sent, got [EchoWindow][]byte
	var recvs [EchoWindow]*irp.Request
	for i := range EchoWindow {
		sent[i], got[i] = bytes.Repeat([]byte{byte(i + 1)}, size), make([]byte, MaxEcho)
		recvs[i] = ep.Recv(got[i])
		ep.Send(sent[i])
	}
	for i, recv := range recvs {
		require.NoError(t, recv.Wait(t.Context()))
		require.Equal(t, sent[i], got[i][:recv.N()])
	}
}

func TestServeEchoes(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		driver := n.Driver
		addr, stop := serve(t, driver)
		ep := dial(t, open(t, driver), addr)
		for _, size := range []int{0, 1, 64, MaxEcho, 1000} {
			echoWindow(t, ep, size)
		}
		assert.EqualValues(t, 1, stop().Connections)
	})
}

// device makes a transport need registered memory, of which it grants only so much.
type device struct {
	cm.Driver
	cm.Transport
	granted, most atomic.Int64
}

func (d *device) Open(options cm.Options) (_ cm.Transport, err error) {
	d.Transport, err = d.Driver.Open(options)
	return d, err
}

func (d *device) Limits() cm.Limits {
	limits := d.Transport.Limits()
	limits.MaxUnregistered = 4096
	return limits
}

func (d *device) Register(b []byte, access cm.Access) (cm.Registration, error) {
	if d.granted.Load() == d.most.Load() {
		return nil, cm.ErrLimit
	}
	d.granted.Add(1)
	return d.Transport.Register(b, access)
}

func TestServeRegistersEachBufferOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := sim.NewFabric(sim.Config{})
		d := &device{Driver: fabric}
		addr, stop := serve(t, d)
		client := open(t, fabric)

		d.most.Store(EchoWindow - 1)
		_, err := client.Dial(t.Context(), addr, cm.Params{})
		require.ErrorAs(t, err, new(*cm.RejectError), "too little memory for a window")

		synctest.Wait()

		d.most.Add(EchoWindow + 1)
		for range 3 {
			ep := dial(t, client, addr)
			echoWindow(t, ep, MaxEcho)
			ep.Free()
			synctest.Wait()
		}
		assert.EqualValues(t, 3, stop().Connections)
		assert.Equal(t, d.most.Load(), d.granted.Load(), "the failure gave up its buffers")
	})
}

func TestServeCountsMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := sim.NewFabric(sim.Config{})
		addr, stop := serve(t, fabric)
		echoWindow(t, dial(t, open(t, fabric), addr), 1)
		assert.Equal(t, served{Connections: 1, Messages: EchoWindow}, stop())
	})
}

func TestServeOutlivesBadClients(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		driver := n.Driver
		addr, stop := serve(t, driver)
		defer stop()
		p := open(t, driver)
		good := dial(t, p, addr)

		long := dial(t, p, addr)
		long.Send(make([]byte, MaxEcho+1))
		assert.ErrorIs(t, long.NotifyDisconnect().Wait(t.Context()), cm.ErrTooLong)
		deaf, message := dial(t, p, addr), make([]byte, MaxEcho)
		defer func() { // or else the server's Close waits to deliver its echoes
			deaf.Disconnect()
			_ = deaf.Flush().Wait(t.Context()) // how much the server has by now varies
		}()
		for range 200 {
			deaf.Send(message)
		}
		dial(t, p, addr) // and says nothing
		_, err := p.Dial(t.Context(), addr, cm.Params{PrivateData: []byte("wv bench, but it stays")})
		require.NoError(t, err)

		echoWindow(t, good, 64)
		r, err := load.Bench{Driver: driver, Cycles: 200, InFlight: 64, Connect: addr}.Run(t.Context(), new(atomic.Int64))
		require.NoError(t, err)
		assert.EqualValues(t, 200, r.Cycles)
	})
}

func TestServeFreesEachCycleOfBench(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := sim.NewFabric(sim.Config{})
		addr, stop := serve(t, fabric)
		_, err := load.Bench{Driver: fabric, Cycles: 10, InFlight: 4, Connect: addr}.Run(t.Context(), new(atomic.Int64))
		require.NoError(t, err)
		synctest.Wait()
		assert.Zero(t, fabric.Stats().IDs)
		assert.Equal(t, served{Connections: 10}, stop())
	})
}
