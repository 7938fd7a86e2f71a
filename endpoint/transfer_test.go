package endpoint_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// Whether a buffer is copied, registered or found in a region depends on the transport's limits.
func TestNetTransfers(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		const most = 1<<20 + 1
		target := register(t, c.Server, make([]byte, most+1), cm.RemoteRead|cm.RemoteWrite)
		remote := target.Remote().Slice(1, most+1)
		region := register(t, c.Client, make([]byte, most+3), cm.Local)
		before := c.Client.Stats().Alive
		for i, size := range []int{0, 1, 4096, 70_000, most} {
			for j, b := range [][]byte{make([]byte, size), region.Bytes()[3:][:size]} {
				data := pattern(size, byte(2*i+j))
				copy(b, data)
				got := make([]byte, size+1)
				reqs := []*irp.Request{c.Passive.Recv(got), c.Active.Write(b, remote), c.Active.Send(b)}
				succeed(t, reqs...)
				same(t, data, got[:size])
				same(t, data, target.Bytes()[1:][:size])

				clear(b)
				reqs = append(reqs, c.Active.Read(b, remote))
				for _, req := range reqs {
					succeed(t, req)
					assert.Equal(t, size, req.N())
				}
				same(t, data, b)
			}
		}
		assert.Equal(t, before, c.Client.Stats().Alive)
	})
}

func TestSimEitherSideSendsFirst(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		client := n.Provider(t, defaults)
		l := n.Listen(t, n.Provider(t, defaults))
		for first := range 2 {
			active := newEndpoint(t, client)
			toActive := active.Recv(make([]byte, 8))
			connect := active.Connect(l.Addr().String(), noData)
			passive := getRequest(t, l)
			toPassive := passive.Recv(make([]byte, 8))
			accept := passive.Accept(noData)
			if first == 0 {
				succeed(t, connect)
				succeed(t, active.Send([]byte("first")), toPassive)
			} else {
				succeed(t, accept)
				succeed(t, passive.Send([]byte("first")), toActive)
			}
			assert.Equal(t, len("first"), toActive.N()+toPassive.N())
		}
	})
}

func TestSimDataComesBeforeTheDisconnect(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		seen := make(chan string, 5)
		c.Passive.NotifyDisconnect().OnComplete(func(err error) { seen <- fmt.Sprint("end: ", err) })
		for range 4 {
			b := make([]byte, 1)
			c.Passive.Recv(b).OnComplete(func(err error) {
				if errors.Is(err, cm.ErrDisconnected) {
					seen <- "flushed"
				} else {
					seen <- string(b)
				}
			})
		}
		succeed(t, c.Active.Send([]byte("a")), c.Active.Send([]byte("b")), c.Active.Send([]byte("c")))
		succeed(t, c.Active.Disconnect())
		for _, want := range []string{"a", "b", "c", "flushed", "end: <nil>"} {
			require.Equal(t, want, receive(t, seen))
		}
	})
}

func TestSimShortReceiveBuffer(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		in := c.Passive.Recv(make([]byte, 4))
		c.Active.Send([]byte("12345"))
		err := result(t, in)
		require.ErrorIs(t, err, cm.ErrTooLong)
		require.ErrorIs(t, err, cm.ErrDisconnected)
		names(t, err, "recv", c.Passive.RemoteAddr().String())
		assert.Zero(t, in.N())
		require.ErrorIs(t, result(t, c.Passive.NotifyDisconnect()), cm.ErrTooLong)
		_ = result(t, c.Active.NotifyDisconnect())
		testnet.Connect(t, c.Client, c.Listener)
	})
}
