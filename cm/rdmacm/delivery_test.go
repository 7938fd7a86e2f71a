//go:build rdma && guest

package rdmacm_test

import (
	"bytes"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// Each provider's Close is checked as the test ends.
func TestOrdinaryEndsRaiseNoAlarm(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		client, server := n.Provider(t, defaults), n.Provider(t, defaults)
		l, ctx := n.Listen(t, server), testnet.Context(t)
		for round := range 60 {
			a, b := testnet.Connect(t, client, l)
			owner := server
			if round%2 == 1 {
				a, b, owner = b, a, client
			}
			region, err := owner.Alloc(64, cm.RemoteWrite)
			require.NoError(t, err)
			recv := b.Recv(make([]byte, 8))
			require.NoError(t, a.Send([]byte("last")).Wait(ctx))
			switch round / 2 % 5 {
			case 0: // the sender goes first
				a.Free()
				require.NoError(t, recv.Wait(ctx))
				require.NoError(t, endOf(t, b))
			case 1: // the receiver does
				require.NoError(t, recv.Wait(ctx))
				b.Free()
				require.NoError(t, endOf(t, a))
			case 2: // they go together
				var freeing sync.WaitGroup
				freeing.Go(a.Free)
				require.NoError(t, recv.Wait(ctx))
				b.Free()
				freeing.Wait()
			case 3: // it was a request
				require.NoError(t, irp.WaitAll(ctx, recv, a.Recv(make([]byte, 8)), b.Send([]byte("reply"))))
				a.Free()
				require.NoError(t, endOf(t, b))
			case 4: // a Write follows, of which the receiver knows nothing
				require.NoError(t, irp.WaitAll(ctx, recv, a.Write([]byte("placed"), region.Remote())))
				b.Free()
				require.NoError(t, endOf(t, a))
			}
			a.Free()
			b.Free()
			require.NoError(t, region.Close())
		}
	})
}

func TestSiwReportsASendThatWasRefused(t *testing.T) {
	refuse := func(t *testing.T) testnet.Pair {
		c := lossyPair(t, siw(t))
		require.NoError(t, c.Active.Send([]byte("no receive")).Wait(testnet.Context(t)))
		return c
	}
	t.Run("at the end", func(t *testing.T) { require.ErrorIs(t, endOf(t, refuse(t).Active), cm.ErrUndelivered) })
	t.Run("at Close", func(t *testing.T) { require.ErrorIs(t, refuse(t).Client.Close(), cm.ErrUndelivered) })
}

// With an empty Read as its fence, this ends the connection.
func TestFlushWhileThePeerWrites(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c, ctx := n.Pair(t), testnet.Context(t)
		var both sync.WaitGroup
		for ep, peer := range map[*endpoint.Endpoint]*endpoint.Provider{c.Active: c.Server, c.Passive: c.Client} {
			region, err := peer.Alloc(64<<10, cm.RemoteWrite)
			require.NoError(t, err)
			both.Go(func() {
				for i := 0; i < 100 && !t.Failed(); i++ {
					data := bytes.Repeat([]byte{byte(i)}, len(region.Bytes()))
					ep.Write(data, region.Remote())
					assert.NoError(t, ep.Flush().Wait(ctx))
					assert.True(t, bytes.Equal(data, region.Bytes()), "the Write is in place")
				}
			})
		}
		both.Wait()
	})
}

// Package iwarp stands for any peer that keeps no mailbox.
func TestSiwWithAPeerThatGivesNoReceipt(t *testing.T) {
	n, ctx := siw(t), testnet.Context(t)
	connect := func(t *testing.T) (kernel *endpoint.Provider, ours, theirs *endpoint.Endpoint) {
		kernel = lossy(t, n.Driver)
		l := n.Listen(t, kernel)
		theirs, err := lossy(t, iwarp.Driver{}).NewEndpoint()
		require.NoError(t, err)
		connect := theirs.Connect(l.Addr().String(), cm.Params{})
		ours, err = l.GetRequest(ctx)
		require.NoError(t, err)
		require.NoError(t, irp.WaitAll(ctx, ours.Accept(cm.Params{PrivateData: []byte("no key")}), connect))
		require.Equal(t, "no key", string(theirs.PrivateData()))
		require.NoError(t, irp.WaitAll(ctx, theirs.Recv(make([]byte, 8)), ours.Send([]byte("hello"))))
		return kernel, ours, theirs
	}
	t.Run("this side ends it", func(t *testing.T) {
		kernel, _, theirs := connect(t)
		require.NoError(t, kernel.Close())
		require.NoError(t, endOf(t, theirs))
	})
	t.Run("the peer ends it", func(t *testing.T) {
		_, ours, theirs := connect(t)
		theirs.Free()
		require.ErrorIs(t, endOf(t, ours), cm.ErrUndelivered)
	})
	t.Run("the peer ends it after a Flush", func(t *testing.T) {
		kernel, ours, theirs := connect(t)
		require.NoError(t, ours.Flush().Wait(ctx))
		theirs.Free()
		require.NoError(t, endOf(t, ours))
		require.NoError(t, kernel.Close())
	})
	t.Run("the peer has stopped reading", func(t *testing.T) {
		kernel, ours, _ := connect(t)
		for range 5 { // a little more than it holds without a receive
			require.NoError(t, ours.Send(make([]byte, 64<<10)).Wait(ctx))
		}
		require.ErrorIs(t, kernel.Close(), cm.ErrUndelivered)
	})
}

func TestKeyFitsBehindTheLongestReply(t *testing.T) {
	n, ctx := siw(t), testnet.Context(t)
	p := n.Provider(t, defaults)
	l := n.Listen(t, p)
	for _, size := range []int{0, 1, p.Limits().AcceptData} {
		active, err := p.NewEndpoint()
		require.NoError(t, err)
		connect := active.Connect(l.Addr().String(), cm.Params{})
		passive, err := l.GetRequest(ctx)
		require.NoError(t, err)
		data := bytes.Repeat([]byte("x"), size)
		require.NoError(t, irp.WaitAll(ctx, passive.Accept(cm.Params{PrivateData: data}), connect))
		assert.Equal(t, string(data), string(active.PrivateData()))
	}
}

// Package iwarp does not ask for a mailbox, and so looks as every client does on some NICs.
func TestAlwaysOfferMailbox(t *testing.T) {
	n, ctx := siw(t), testnet.Context(t)
	l := n.Listen(t, lossy(t, rdmacm.Driver{Device: deviceOf(n), AlwaysOfferMailbox: true}))
	for driver, extra := range map[cm.Driver]int{n.Driver: 0, iwarp.Driver{}: 20} {
		active, err := lossy(t, driver).NewEndpoint()
		require.NoError(t, err)
		connect := active.Connect(l.Addr().String(), cm.Params{})
		passive, err := l.GetRequest(ctx)
		require.NoError(t, err)
		require.NoError(t, irp.WaitAll(ctx, passive.Accept(cm.Params{PrivateData: []byte("reply")}), connect))
		assert.Len(t, active.PrivateData(), len("reply")+extra)
		active.Free()
		passive.Free()
	}
}
