//go:build rdma && guest

package rdmacm_test

import (
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// relayed is an iWARP connection through a TCP relay. A direction stands still while it is locked.
type relayed struct {
	testnet.Pair
	toActive, toPassive sync.Mutex
}

type gatedWriter struct {
	io.Writer
	gate *sync.Mutex
}

func (w gatedWriter) Write(b []byte) (int, error) {
	w.gate.Lock()
	defer w.gate.Unlock()
	return w.Writer.Write(b)
}

func newRelayed(t *testing.T, n *testnet.Net) *relayed {
	r, ctx := new(relayed), testnet.Context(t)
	var forwarding sync.WaitGroup
	t.Cleanup(forwarding.Wait)
	r.Client, r.Server = lossy(t, n.Driver), lossy(t, n.Driver)
	l := n.Listen(t, r.Server)
	relay, err := net.Listen("tcp", n.AnyPort())
	require.NoError(t, err)
	defer relay.Close()

	r.Active, err = r.Client.NewEndpoint()
	require.NoError(t, err)
	connect := r.Active.Connect(relay.Addr().String(), cm.Params{})
	near, err := relay.Accept()
	require.NoError(t, err)
	far, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	forward := func(to, from net.Conn, gate *sync.Mutex) {
		defer to.Close()
		_, _ = io.Copy(gatedWriter{to, gate}, from)
	}
	forwarding.Go(func() { forward(near, far, &r.toActive) })
	forwarding.Go(func() { forward(far, near, &r.toPassive) })
	r.Passive, err = l.GetRequest(ctx)
	require.NoError(t, err)
	require.NoError(t, irp.WaitAll(ctx, r.Passive.Accept(cm.Params{}), connect))
	require.NoError(t, irp.WaitAll(ctx, r.Passive.Recv(nil), r.Active.Send(nil), r.Active.Flush()))
	return r
}

// Each side posts more Reads than its depth before it has seen any of the other's.
func TestSiwReadsThatCrossAreAnswered(t *testing.T) {
	r := newRelayed(t, siw(t))
	read := func(ep *endpoint.Endpoint, there *endpoint.Region) *irp.Request {
		batch := ep.NewBatch()
		for range 20 {
			batch.Read(make([]byte, 8), there.Remote())
		}
		return batch.Post()
	}
	ofServer, ofClient := alloc(t, r.Server, 8, cm.RemoteRead), alloc(t, r.Client, 8, cm.RemoteRead)
	r.toActive.Lock()
	r.toPassive.Lock()
	reqs := []*irp.Request{read(r.Active, ofServer), read(r.Passive, ofClient)}
	r.toActive.Unlock()
	r.toPassive.Unlock()
	require.NoError(t, irp.WaitAll(testnet.Context(t), reqs...))
}

func TestSiwSendPassesAFlushWhoseAnswerIsStuck(t *testing.T) {
	r, ctx := newRelayed(t, siw(t)), testnet.Context(t)
	first, second := r.Passive.Recv(nil), r.Passive.Recv(nil)
	r.toActive.Lock()
	reqs := []*irp.Request{r.Active.Send(nil), r.Active.Flush(), r.Active.Send(nil)}
	assert.NoError(t, irp.WaitAll(ctx, first, second))
	r.toActive.Unlock()
	require.NoError(t, irp.WaitAll(ctx, reqs...))
}

// The peer's device is still answering the first Read when the rest of the batch could reach it.
func TestNothingIsPlacedBehindARefusedRead(t *testing.T) {
	const size = 8 << 20
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := lossyPair(t, n)
		readable, writable := alloc(t, c.Server, size, cm.RemoteRead), alloc(t, c.Server, 8, cm.RemoteWrite)
		batch := c.Active.NewBatch()
		batch.Read(make([]byte, size), readable.Remote())
		batch.Read(make([]byte, 8), writable.Remote())
		batch.Write([]byte("behind"), writable.Remote())
		batch.Post()
		require.Error(t, endOf(t, c.Active))
		c.Passive.Free()
		assert.Equal(t, make([]byte, 8), writable.Bytes())
	})
}
