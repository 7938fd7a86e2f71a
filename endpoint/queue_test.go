package endpoint_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestNetNoHoleBehindANotice(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		const size = 2048
		pieces := 3 * c.Client.Limits().QueueDepth
		arena := register(t, c.Server, make([]byte, pieces*size), cm.RemoteWrite)
		piece, notice := bytes.Repeat([]byte{1}, size), c.Passive.Recv(nil)
		var writes []*irp.Request
		for i := range uint64(pieces) {
			writes = append(writes, c.Active.Write(piece, arena.Remote().Slice(i*size, (i+1)*size)))
		}
		succeed(t, c.Active.Send(nil), notice)
		assert.Equal(t, -1, bytes.IndexByte(arena.Bytes(), 0))
		succeed(t, writes...)
	})
}

func TestNetReceivesBeyondTheDepthWaitInOrder(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		count := 3 * c.Server.Limits().QueueDepth
		got := make([]byte, 4*count)
		var receives []*irp.Request
		for i := range count {
			receives = append(receives, c.Passive.Recv(got[4*i:][:4]))
		}
		var want []byte
		for i, recv := range receives {
			want = binary.BigEndian.AppendUint32(want, uint32(i))
			send := c.Active.Send(want[4*i:])
			if c.Server.Limits().MayLoseLastSends && i%100 == 0 {
				succeed(t, send, recv) // kernel iWARP has no retry for a receive that is posted late
			}
		}
		succeed(t, receives...)
		same(t, want, got)
	})
}

func TestSimNothingPassesARefusalThatWasNotSeen(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		for name, next := range map[string]func(*endpoint.Endpoint) *irp.Request{
			"Send":  func(ep *endpoint.Endpoint) *irp.Request { return ep.Send(nil) },
			"Flush": (*endpoint.Endpoint).Flush,
		} {
			c := n.Pair(t)
			tooLong := func() *irp.Request { return c.Active.Write(make([]byte, 2), cm.Remote{Len: 1}) }
			require.ErrorIs(t, tooLong().Err(), cm.ErrAccess)
			tell(t, c.Active, c.Passive)

			notice := c.Passive.Recv(nil)
			tooLong()
			err := result(t, next(c.Active))
			require.ErrorIs(t, err, cm.ErrAccess, name)
			require.ErrorIs(t, err, cm.ErrDisconnected, name)
			require.Error(t, result(t, notice), name)
		}
	})
}

// smallNIC makes sim's outgoing ids like those of a device with little room.
type smallNIC struct {
	cm.Transport
	*sim.Device
	unpinnable []byte
}

const smallDepth, smallMessage, smallBounce = 4, 1000, 100

func (d *smallNIC) Open(options cm.Options) (_ cm.Transport, err error) {
	d.Transport, err = d.Device.Open(options)
	return d, err
}

func (d *smallNIC) Limits() cm.Limits {
	limits := d.Transport.Limits()
	limits.PostsAll = false
	limits.QueueDepth, limits.MaxMessage, limits.MaxUnregistered = smallDepth, smallMessage, smallBounce
	limits.MaxChain, limits.MaxBuffers = 2*smallDepth, 2
	return limits
}

func (d *smallNIC) Register(b []byte, access cm.Access) (cm.Registration, error) {
	if len(d.unpinnable) > 0 && &b[:cap(b)][cap(b)-1] == &d.unpinnable[len(d.unpinnable)-1] {
		return nil, errors.New("cannot pin")
	}
	return d.Transport.Register(b, access)
}

func (d *smallNIC) NewID(sink cm.Sink) (cm.ID, error) {
	id, err := d.Transport.NewID(sink)
	return &smallID{ID: id}, err
}

type smallID struct {
	cm.ID
	sends, recvs atomic.Int32
}

// smallChain stands in for the last transfer's Completer.
type smallChain struct {
	done   cm.Completer
	count  *atomic.Int32
	length int32
}

func (id *smallID) Post(first *cm.Op) error {
	chain, last := &smallChain{count: &id.sends}, first
	for op := first; op != nil; op = op.Next {
		if op.Len() > smallMessage || op.Len() > smallBounce && op.Memory == nil || len(op.More) > 1 {
			return errors.New("a limit was broken")
		}
		chain.length, last = chain.length+1, op
	}
	if first.Kind == cm.OpRecv {
		chain.count = &id.recvs
	}
	chain.done, last.Done = last.Done, chain
	err := cm.ErrLimit
	if chain.count.Add(chain.length) <= smallDepth {
		err = id.ID.Post(first)
	}
	if err != nil {
		chain.count.Add(-chain.length)
	}
	return err
}

func (c *smallChain) Complete(n int, err error) {
	c.count.Add(-c.length)
	c.done.Complete(n, err)
}

func onSmallNIC(t *testing.T, n *testnet.Net, config endpoint.Config) (*smallNIC, testnet.Pair) {
	nic := &smallNIC{Device: n.Driver.(*sim.Fabric).NewDevice()}
	c := testnet.Pair{Client: (&testnet.Net{Driver: nic}).Provider(t, config), Server: n.Provider(t, defaults)}
	t.Cleanup(nic.Clear)
	c.Active, c.Passive = testnet.Connect(t, c.Client, n.Listen(t, c.Server))
	return nic, c
}

func TestSimLongTransfersGoInPieces(t *testing.T) {
	for name, registered := range map[string]int64{"plenty": 0, "two pieces": 2 * smallMessage, "no piece": smallBounce} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				nic, c := onSmallNIC(t, n, endpoint.Config{MaxRegistered: registered})
				data, back := pattern(20*smallMessage+1, 1), make([]byte, 20*smallMessage+1)
				target := register(t, c.Server, make([]byte, len(data)), cm.RemoteRead|cm.RemoteWrite)
				stall := nic.Stall()
				write, notice := c.Active.Write(data, target.Remote()), c.Passive.Recv(nil)
				c.Active.Send(nil)
				stall.Clear()
				succeed(t, notice)
				same(t, data, target.Bytes())
				read := c.Active.Read(back, target.Remote())
				succeed(t, write, read)
				same(t, data, back)
				assert.Equal(t, []int{len(data), len(data)}, []int{write.N(), read.N()})
				assert.Zero(t, c.Client.Stats().RegisteredBytes)
			})
		})
	}
}

func TestSimBufferThatCannotBeRegisteredIsCopied(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		nic, c := onSmallNIC(t, n, defaults)
		b, peers := pattern(smallMessage, 1), make([]byte, smallMessage)
		nic.unpinnable = b
		succeed(t, c.Passive.Recv(peers), c.Active.Send(b))
		same(t, b, peers)
		succeed(t, c.Active.Recv(b), c.Passive.Send(pattern(smallMessage, 2)))
		same(t, pattern(smallMessage, 2), b)

		remote := register(t, c.Server, peers, cm.RemoteRead|cm.RemoteWrite).Remote()
		succeed(t, c.Active.Write(b, remote))
		clear(b)
		succeed(t, c.Active.Read(b, remote))
		same(t, pattern(smallMessage, 2), b)
	})
}

func TestSimWaitingTransferThatFailsTakesTheRestWithIt(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		nic, c := onSmallNIC(t, n, endpoint.Config{MaxRegistered: smallBounce})
		stall, notice := nic.Stall(), c.Passive.Recv(nil)
		first, unregistrable, last := c.Active.Write(nil, cm.Remote{}), c.Active.Send(make([]byte, smallMessage)), c.Active.Send(nil)
		stall.Clear()
		succeed(t, first)
		require.ErrorContains(t, result(t, unregistrable), "MaxRegistered")
		require.ErrorIs(t, result(t, last), cm.ErrLimit)
		require.Error(t, result(t, notice))
	})
}

func TestSimEveryEndCompletesTheWaitingInOrder(t *testing.T) {
	for want, end := range map[error]func(*smallNIC, testnet.Pair){
		net.ErrClosed:       func(_ *smallNIC, c testnet.Pair) { c.Active.Free() },
		cm.ErrDisconnected:  func(_ *smallNIC, c testnet.Pair) { c.Active.Disconnect() },
		cm.ErrDeviceRemoved: func(nic *smallNIC, _ testnet.Pair) { nic.Remove() },
	} {
		bubble(t, func(t *testing.T, n *testnet.Net) {
			nic, c := onSmallNIC(t, n, defaults)
			nic.Stall()
			var reqs []*irp.Request
			var order []int
			for i := range 3 * smallDepth {
				write := c.Active.Write(make([]byte, 3*smallMessage), cm.Remote{Len: 3 * smallMessage})
				write.OnComplete(func(error) { order = append(order, i) })
				reqs = append(reqs, write, c.Active.Recv(nil))
			}
			end(nic, c)
			for _, req := range reqs {
				require.ErrorIs(t, result(t, req), want)
			}
			synctest.Wait()
			assert.IsIncreasing(t, order)
		})
	}
}

func TestSimFreeWaitsForTheFeeder(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		nic, c := onSmallNIC(t, n, defaults)
		var last *irp.Request
		for range smallDepth + 1 {
			last = c.Active.Recv(nil)
		}
		held := nic.Hold(sim.Post)
		succeed(t, c.Passive.Send(nil))
		<-held.Hit()
		freed := background(c.Active.Free)
		require.False(t, finished(freed))
		held.Clear()
		require.True(t, finished(freed))
		require.ErrorIs(t, last.Err(), net.ErrClosed)
	})
}
