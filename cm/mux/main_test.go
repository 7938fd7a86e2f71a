package mux_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const serverAddr = "server:1"

var noData cm.Params

// world is a client and a server on a fabric with a fake clock.
type world struct {
	*testing.T
	fabric         *sim.Fabric
	driver         mux.Driver
	client, server host
	listener       *endpoint.Listener
}

// host is a provider on a device of its own.
type host struct {
	*endpoint.Provider
	nic *sim.Device
}

// inWorld gives both sides the driver's settings, and one worker.
func inWorld(t *testing.T, driver mux.Driver, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, fabric: testnet.Fabric(t, sim.Config{}), driver: driver}
		w.client = w.newHost()
		w.startServer()
		test(w)
	})
}

func (w *world) newHost() host {
	d, nic := w.driver, w.fabric.NewDevice()
	d.Over = nic
	p := (&testnet.Net{Driver: d, MayLose: true}).Provider(w, endpoint.Config{Workers: 1})
	w.Cleanup(w.fabric.Clear)
	return host{p, nic}
}

// plain returns a provider that does not use mux.
func (w *world) plain() *endpoint.Provider {
	return (&testnet.Net{Driver: w.fabric}).Provider(w, endpoint.Config{})
}

func (w *world) startServer() {
	w.server = w.newHost()
	w.listen()
}

func (w *world) listen() {
	var err error
	w.listener, err = w.server.Listen(serverAddr)
	require.NoError(w, err)
}

// links counts those that have both ends.
func (w *world) links() int {
	synctest.Wait()
	return w.fabric.Stats().IDs / 2
}

// call starts a Connect, and lets it get as far as it can.
func (w *world) call(from *endpoint.Provider, addr string) (*endpoint.Endpoint, *irp.Request) {
	ep, err := from.NewEndpoint()
	require.NoError(w, err)
	connect := ep.Connect(addr, noData)
	synctest.Wait()
	return ep, connect
}

// dial returns the result of a Connect that needs no application's answer.
func (w *world) dial(from *endpoint.Provider, addr string) error {
	_, connect := w.call(from, addr)
	return connect.Err()
}

func (w *world) accept() *endpoint.Endpoint {
	ep, err := w.listener.GetRequest(testnet.Context(w))
	require.NoError(w, err)
	w.succeed(ep.Accept(noData))
	return ep
}

func (w *world) connect() (active, passive *endpoint.Endpoint) {
	return testnet.Connect(w, w.client.Provider, w.listener)
}

// result returns a request's result without letting time pass, so it may be irp.ErrPending.
func result(req *irp.Request) error {
	synctest.Wait()
	return req.Err()
}

func (w *world) succeed(reqs ...*irp.Request) {
	w.Helper()
	for _, req := range reqs {
		require.NoError(w, result(req))
	}
}

// works checks that a message gets through each way.
func (w *world) works(a, b *endpoint.Endpoint) {
	w.Helper()
	for _, ends := range [][2]*endpoint.Endpoint{{a, b}, {b, a}} {
		buf := make([]byte, 5)
		w.succeed(ends[0].Send([]byte("hello")), ends[1].Recv(buf))
		require.Equal(w, "hello", string(buf))
	}
}

// fill sends messages of that size until the peer pushes back, and returns how many have
// succeeded, and the one that waits.
func (w *world) fill(ep *endpoint.Endpoint, size int) (sent int, waiting *irp.Request) {
	for message := make([]byte, size); ; sent++ {
		require.Less(w, sent*max(size, 32), 2<<20, "the peer does not push back")
		req := ep.Send(message)
		if errors.Is(result(req), irp.ErrPending) {
			return sent, req
		}
		require.NoError(w, req.Err())
	}
}

// shutDown starts a Shutdown, whose result comes on the channel.
func shutDown(ctx context.Context, p *endpoint.Provider) <-chan error {
	done := make(chan error, 1)
	go func() { done <- p.Shutdown(ctx) }()
	synctest.Wait()
	return done
}
