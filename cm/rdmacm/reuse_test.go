//go:build rdma && guest

package rdmacm_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/testnet"
	"github.com/wv/wv/irp"
)

type side struct {
	*rdmacm.Spy
	*endpoint.Provider
}

func newSide(t *testing.T) side {
	spy := &rdmacm.Spy{Driver: rxe(t).Driver}
	p := (&testnet.Net{Driver: spy}).Provider(t, defaults)
	spy.KeepSpares()
	return side{spy, p}
}

func awaitOffer(t *testing.T, sides ...side) {
	for _, s := range sides {
		require.Eventually(t, s.Offers, testnet.Patience, 5*time.Millisecond)
	}
}

func exchange(t *testing.T, from, to *endpoint.Endpoint, message string) {
	b := make([]byte, 64)
	recv := to.Recv(b)
	require.NoError(t, irp.WaitAll(testnet.Context(t), from.Send([]byte(message)), recv))
	assert.Equal(t, message, string(b[:recv.N()]))
}

func TestQueuePairServesTheNextConnection(t *testing.T) {
	for name, closer := range map[string]int{"client": 0, "server": 1} {
		t.Run(name+" ends it", func(t *testing.T) {
			client, server := newSide(t), newSide(t)
			l := rxe(t).Listen(t, server.Provider)
			var first [2]uint32
			for round := range 3 {
				active, passive := testnet.Connect(t, client.Provider, l)
				numbers := [2]uint32{client.QP(), server.QP()}
				if round == 0 {
					first = numbers
				}
				require.NotContains(t, numbers, uint32(0))
				assert.Equal(t, first, numbers)
				assert.Greater(t, min(client.RetransmitAfter(), server.RetransmitAfter()), time.Second)
				exchange(t, active, passive, fmt.Sprint("ping ", round))
				exchange(t, passive, active, fmt.Sprint("pong ", round))

				ends := []*endpoint.Endpoint{active, passive}
				ends[closer].Free()
				require.NoError(t, ends[1-closer].NotifyDisconnect().Wait(testnet.Context(t)))
				ends[1-closer].Free()
				awaitOffer(t, client, server)
			}
		})
	}
}

func TestCrossedGoodbyesStartTheTimewait(t *testing.T) {
	client, server := newSide(t), newSide(t)
	l := rxe(t).Listen(t, server.Provider)
	for range 20 {
		active, passive := testnet.Connect(t, client.Provider, l)
		var freeing sync.WaitGroup
		freeing.Go(active.Free)
		freeing.Go(passive.Free)
		freeing.Wait()
		awaitOffer(t, client, server)
	}
}

func TestQueuePairThatStillHasABufferIsNoSpare(t *testing.T) {
	client, server := newSide(t), newSide(t)
	active, _ := testnet.Connect(t, client.Provider, rxe(t).Listen(t, server.Provider))
	active.Recv(make([]byte, 8))
	client.WithholdReceive()
	before := countResources(t, rxe(t)).QP
	active.Free()
	assert.Equal(t, before-1, countResources(t, rxe(t)).QP)
}

func TestCloseReleasesTheSpares(t *testing.T) {
	before := baseline(t, rxe(t))
	client, server := newSide(t), newSide(t)
	l := rxe(t).Listen(t, server.Provider)
	first, _ := testnet.Connect(t, client.Provider, l)
	second, _ := testnet.Connect(t, client.Provider, l)
	first.Free()
	awaitOffer(t, client, server)
	second.Free()
	require.NoError(t, client.Close())
	require.NoError(t, server.Close())
	assert.Equal(t, before, countResources(t, rxe(t)))
}

func TestSpareServesOnlyTheSameHosts(t *testing.T) {
	const other = "192.0.2.130"
	require.Empty(t, run(t, "ip addr add", other+"/25 dev net-rxe"))
	t.Cleanup(func() { assert.Empty(t, run(t, "ip addr delete", other+"/25 dev net-rxe")) })
	client, server := newSide(t), newSide(t)
	active, _ := testnet.Connect(t, client.Provider, rxe(t).Listen(t, server.Provider))
	first := client.QP()
	active.Free()
	awaitOffer(t, client)

	l, err := server.Listen(net.JoinHostPort(other, "0"))
	require.NoError(t, err)
	testnet.Connect(t, client.Provider, l)
	assert.NotContains(t, []uint32{0, first}, client.QP())
}

func TestConnectStartsAgainIfThePeerHasMissedTheLastEnd(t *testing.T) {
	client, server := newSide(t), newSide(t)
	l := rxe(t).Listen(t, server.Provider)
	before := countResources(t, rxe(t)).QP
	old, _ := testnet.Connect(t, client.Provider, l)
	stale := client.QP()
	defer server.HoldTeardown()()
	old.Free()
	client.SkipTimewait()
	require.True(t, client.Offers())

	ctx := testnet.Context(t)
	active, err := client.NewEndpoint()
	require.NoError(t, err)
	b := make([]byte, 8)
	recv, connect := active.Recv(b), active.Connect(l.Addr().String(), cm.Params{PrivateData: []byte("again")})
	var passive *endpoint.Endpoint
	var serving sync.WaitGroup
	defer serving.Wait()
	defer l.Close()
	serving.Go(func() {
		if passive, _ = l.GetRequest(ctx); passive != nil {
			assert.NoError(t, passive.Accept(cm.Params{}).Wait(ctx))
		}
	})
	require.NoError(t, connect.Wait(ctx))
	serving.Wait()
	assert.False(t, client.Offers(), "the spare was tried")
	assert.NotContains(t, []uint32{0, stale}, client.QP())
	assert.Equal(t, before+3, countResources(t, rxe(t)).QP, "the server's old one, and the new pair")
	assert.Equal(t, "again", string(bytes.TrimRight(passive.PrivateData(), "\x00")))
	require.NoError(t, irp.WaitAll(ctx, passive.Send([]byte("12345678")), recv))
	assert.Equal(t, "12345678", string(b))
}

// Each connection ends with receives posted, and some in the middle of Writes. A receive
// that survived in a reused queue pair would take a later connection's message.
func TestChurnKeepsConnectionsApartAndLeavesNothing(t *testing.T) {
	const callers, each, size = 8, 75, 3000
	n := rxe(t)
	client, server := n.Provider(t, defaults), n.Provider(t, defaults)
	l := n.Listen(t, server)
	region, err := server.Alloc(64<<10, cm.RemoteWrite)
	require.NoError(t, err)
	// The server ends these connections, while the client writes.
	cutShort := func(message []byte) bool { return message[0] < 32 }
	before := countResources(t, n)
	ctx := testnet.Context(t)
	// rxe numbers its queue pairs in the order of their making.
	newest := func() int {
		s := newSide(t)
		defer s.Close()
		testnet.Connect(t, s.Provider, n.Listen(t, s.Provider))
		return int(s.QP())
	}
	first := newest()

	var calling, serving sync.WaitGroup
	var cut atomic.Int64
	for i := range uint64(callers) {
		serving.Go(func() {
			for ep, err := l.GetRequest(ctx); err == nil; ep, err = l.GetRequest(ctx) {
				b := make([]byte, size)
				recv := ep.Recv(b)
				ep.Recv(make([]byte, size))
				ep.Recv(make([]byte, size))
				if assert.NoError(t, irp.WaitAll(ctx, ep.Accept(cm.Params{}), recv)) {
					if echo := ep.Send(b); cutShort(b) {
						assert.NoError(t, echo.Wait(ctx))
					} else {
						_ = ep.NotifyDisconnect().Wait(ctx)
					}
				}
				ep.Free()
			}
		})
		calling.Go(func() {
			random := rand.NewChaCha8([32]byte{byte(i)})
			for range each {
				ep, err := client.Dial(ctx, l.Addr().String(), cm.Params{})
				if !assert.NoError(t, err) {
					return
				}
				sent, echo := make([]byte, size), make([]byte, size)
				_, _ = random.Read(sent)
				recv := ep.Recv(echo)
				ep.Recv(make([]byte, size))
				ep.Send(sent)
				if cutShort(sent) {
					var write *irp.Request
					for range 4 {
						write = ep.Write(make([]byte, 64<<10), region.Remote())
					}
					if errors.Is(write.Wait(ctx), cm.ErrDisconnected) {
						cut.Add(1)
					}
					_ = ep.NotifyDisconnect().Wait(ctx)
				}
				assert.NoError(t, recv.Wait(ctx))
				assert.True(t, bytes.Equal(sent, echo))
				ep.Free()
			}
		})
	}
	calling.Wait()
	made := newest() - first
	t.Logf("%d endpoints needed about %d queue pairs, and %d ended during Writes", 2*callers*each, made, cut.Load())
	assert.Less(t, made, callers*each)
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		now := countResources(t, n)
		assert.Equal(c, before.QP, now.QP)
		assert.Equal(c, before.IDs, now.IDs)
	}, testnet.Patience, 100*time.Millisecond)
	require.NoError(t, l.Close())
	serving.Wait()
}
