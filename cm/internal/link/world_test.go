package link

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/rdmanet"
	"github.com/wv/wv/irp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const serverAddr, otherAddr = "127.0.0.2:1", "127.0.0.3:1"

// Long is exported for the tests that are outside the package.
var Long = flag.Bool("long", false, "run the model with every pair of cuts, and the test of scale, which needs 1.5 GB of memory")

var noData cm.Params

// setting is how a world is made. Its zero value has the defaults, and a path without delay.
type setting struct {
	path
	server endpoint.Config
	client endpoint.Config
}

// world is a client and a server on a mock network, with a fake clock.
type world struct {
	*testing.T
	ctx            context.Context
	net            *network
	client, server *host
	listener       *endpoint.Listener
	pool           *endpoint.RecvPool // if set, the next endpoint that is accepted or meets a raw peer receives from it
}

// host is a provider, and the driver that it was opened with.
type host struct {
	*endpoint.Provider
	net       *network
	transport *transport
}

func (h *host) Open(options cm.Options) (cm.Transport, error) {
	h.transport = Open(Config{
		Carrier: h.net, Network: "mock", PrivateData: 508, MaxConnections: 1 << 20, MaxLinks: 16,
		MinUnused: time.Second, IdleTimeout: 30 * time.Second, NoSpin: true,
	}, options).(*transport)
	h.transport.lookUp = h.net.lookUp
	return h.transport, nil
}

func inWorld(t *testing.T, s setting, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		s.buffer = cmp.Or(s.buffer, 64<<20)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		w := &world{T: t, ctx: ctx, net: &network{path: s.path, doors: map[netip.AddrPort]Door{}, names: map[string]netip.Addr{}}}
		w.server = w.newHost(s.server)
		w.client = w.newHost(s.client)
		w.listener = w.listen(w.server, serverAddr)
		test(w)
	})
}

// newHost checks in the end that nothing is left promised to any peer.
func (w *world) newHost(config endpoint.Config) *host {
	h := &host{net: w.net}
	config.Workers = 1
	var err error
	h.Provider, err = endpoint.Open(h, config)
	require.NoError(w, err)
	w.Cleanup(func() {
		if err := h.Close(); !errors.Is(err, cm.ErrUndelivered) {
			assert.NoError(w, err)
		}
		assert.Zero(w, h.Stats().Alive)
		assert.Zero(w, h.transport.budget.Promised())
	})
	return h
}

func (w *world) listen(h *host, addr string) *endpoint.Listener {
	ln, err := h.Listen(addr)
	require.NoError(w, err)
	return ln
}

// wire returns the client's end of the i'th wire that was dialled. Its peer is the server's.
func (w *world) wire(i int) (wire *mockWire) {
	w.net.locked(func() { wire = w.net.dialled[i] })
	return wire
}

func (w *world) onlyLink(h *host) *link {
	h.transport.mu.Lock()
	defer h.transport.mu.Unlock()
	require.Equal(w, 1, h.transport.links.Len())
	return h.transport.links.Front()
}

// call starts a Connect, and lets it get as far as it can at once.
func (w *world) call(from *host, addr string) (*endpoint.Endpoint, *irp.Request) {
	ep, err := from.NewEndpoint()
	require.NoError(w, err)
	connect := ep.Connect(addr, noData)
	synctest.Wait()
	return ep, connect
}

func (w *world) accept() *endpoint.Endpoint {
	ep, err := w.listener.GetRequest(w.ctx)
	require.NoError(w, err)
	w.joinPool(ep)
	w.await(ep.Accept(noData))
	return ep
}

func (w *world) joinPool(ep *endpoint.Endpoint) {
	if w.pool != nil {
		require.NoError(w, ep.RecvFrom(w.pool))
		w.pool = nil
	}
}

func (w *world) connect() (active, passive *endpoint.Endpoint) { return w.connectFrom(w.client) }

func (w *world) connectFrom(h *host) (active, passive *endpoint.Endpoint) {
	active, connect := w.call(h, serverAddr)
	passive = w.accept()
	w.await(connect)
	return active, passive
}

// acceptAll accepts a listener's requests until it is closed.
func (w *world) acceptAll(ln *endpoint.Listener) {
	go func() {
		for ep, err := ln.GetRequest(w.ctx); err == nil; ep, err = ln.GetRequest(w.ctx) {
			ep.Accept(noData)
		}
	}()
}

// streams returns both ends of n new streams, on the link to otherAddr.
func (w *world) streams(n int) (active, passive []net.Conn) {
	ln, err := rdmanet.Listen(w.server.Provider, otherAddr)
	require.NoError(w, err)
	w.Cleanup(func() { _ = ln.Close() })
	for range n {
		a, err := rdmanet.Dial(w.ctx, w.client.Provider, otherAddr)
		require.NoError(w, err)
		p, err := ln.Accept()
		require.NoError(w, err)
		w.Cleanup(func() { _, _ = p.Close(), a.Close() })
		active, passive = append(active, a), append(passive, p)
	}
	return active, passive
}

func (w *world) region(h *host, size int) *endpoint.Region {
	r, err := h.Register(make([]byte, size), cm.RemoteRead|cm.RemoteWrite)
	require.NoError(w, err)
	return r
}

// result returns a request's result without letting time pass, so it may be irp.ErrPending.
func result(req *irp.Request) error {
	synctest.Wait()
	return req.Err()
}

// succeed lets no time pass.
func (w *world) succeed(reqs ...*irp.Request) {
	w.Helper()
	synctest.Wait()
	for _, req := range reqs {
		require.NoError(w, req.Err())
	}
}

// await returns how long the requests took to succeed.
func (w *world) await(reqs ...*irp.Request) time.Duration {
	w.Helper()
	began := time.Now()
	require.NoError(w, irp.WaitAll(w.ctx, reqs...))
	return time.Since(began)
}

// works checks that a message gets through each way, and returns how long that took.
func (w *world) works(a, b *endpoint.Endpoint) (took time.Duration) {
	w.Helper()
	for _, ends := range [][2]*endpoint.Endpoint{{a, b}, {b, a}} {
		buf := make([]byte, 5)
		took += w.await(ends[1].Recv(buf), ends[0].Send([]byte("hello")))
		require.Equal(w, "hello", string(buf))
	}
	return took
}

// fill sends numbered messages of that size until the peer pushes back, and returns how many
// it has posted. The last of them is pending.
func (w *world) fill(ep *endpoint.Endpoint, size int) (posted int) {
	for {
		require.Less(w, posted*size, 64<<20, "the peer does not push back")
		err := result(ep.Send(numbered(posted, size)))
		posted++
		if errors.Is(err, irp.ErrPending) {
			return posted
		}
		require.NoError(w, err)
	}
}

// drain receives what fill has posted.
func (w *world) drain(ep *endpoint.Endpoint, posted, size int) {
	buf := make([]byte, size)
	for i := range posted {
		w.await(ep.Recv(buf))
		require.True(w, bytes.Equal(numbered(i, size), buf), "message %d", i)
	}
}

func numbered(i, size int) []byte { return bytes.Repeat([]byte{byte(i + 1)}, size) }

// sleep lets the world settle afterwards.
func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
