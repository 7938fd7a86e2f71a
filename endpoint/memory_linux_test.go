package endpoint_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// Each use returns its requests. The memory is the passive side's.
var memoryUses = map[string]func(t *testing.T, c testnet.Pair, bad []byte) []*irp.Request{
	"Send": func(_ *testing.T, c testnet.Pair, bad []byte) []*irp.Request {
		c.Active.Recv(make([]byte, len(bad)))
		return []*irp.Request{c.Passive.Send(bad)}
	},
	"Recv": func(_ *testing.T, c testnet.Pair, bad []byte) []*irp.Request {
		in := c.Passive.Recv(bad)
		if errors.Is(in.Err(), irp.ErrPending) {
			c.Active.Send(make([]byte, len(bad)))
		}
		return []*irp.Request{in}
	},
	"late Recv": func(t *testing.T, c testnet.Pair, bad []byte) []*irp.Request {
		if !c.Server.Limits().EarlyMessages {
			t.Skip("no early messages")
		}
		succeed(t, c.Active.Send(make([]byte, len(bad))), c.Active.Flush())
		return []*irp.Request{c.Passive.Recv(bad), c.Active.NotifyDisconnect()}
	},
	"Write": func(t *testing.T, c testnet.Pair, bad []byte) []*irp.Request {
		return []*irp.Request{c.Passive.Write(bad, register(t, c.Client, make([]byte, len(bad)), cm.RemoteWrite).Remote())}
	},
	"Read": func(t *testing.T, c testnet.Pair, bad []byte) []*irp.Request {
		return []*irp.Request{c.Passive.Read(bad, register(t, c.Client, make([]byte, len(bad)), cm.RemoteRead).Remote())}
	},
	"gathered Send": func(_ *testing.T, c testnet.Pair, bad []byte) []*irp.Request {
		c.Active.Recv(make([]byte, len(bad)+4))
		b := c.Passive.NewBatch()
		b.Send([]byte("good"), bad)
		return []*irp.Request{b.Post()}
	},
	"Read in a batch": func(t *testing.T, c testnet.Pair, bad []byte) []*irp.Request {
		remote := register(t, c.Client, make([]byte, len(bad)), cm.RemoteRead).Remote()
		b := c.Passive.NewBatch()
		for _, piece := range [][]byte{make([]byte, 1), bad, make([]byte, 1)} {
			b.Read(piece, remote)
		}
		return []*irp.Request{b.Post()}
	},
	"the peer's Write": func(t *testing.T, c testnet.Pair, bad []byte) []*irp.Request {
		c.Active.Write(make([]byte, len(bad)), expose(t, c, bad))
		return []*irp.Request{c.Active.NotifyDisconnect(), c.Passive.NotifyDisconnect()}
	},
	"the peer's Read": func(t *testing.T, c testnet.Pair, bad []byte) []*irp.Request {
		return []*irp.Request{c.Active.Read(make([]byte, len(bad)), expose(t, c, bad)), c.Passive.NotifyDisconnect()}
	},
}

func expose(t *testing.T, c testnet.Pair, bad []byte) cm.Remote {
	region, err := c.Server.Register(bad, cm.RemoteRead|cm.RemoteWrite)
	if errors.Is(err, cm.ErrBadMemory) {
		t.Skip("a device pins its memory, and so finds the fault at once")
	}
	require.NoError(t, err)
	return region.Remote()
}

func TestNetBadMemoryIsAnError(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		for name, use := range memoryUses {
			// The file of the longer one ends part of the way through.
			for size, good := range map[int]int{8: 0, 200_000: 150_000} {
				t.Run(fmt.Sprint(name, " of ", size), func(t *testing.T) {
					bad, file := testnet.Mapped(t, size, unix.PROT_READ|unix.PROT_WRITE)
					require.NoError(t, file.Truncate(int64(good)))
					c := n.Pair(t)
					for _, req := range use(t, c, bad) {
						require.ErrorIs(t, result(t, req), cm.ErrBadMemory)
					}
					active, passive := testnet.Connect(t, c.Client, c.Listener)
					tell(t, active, passive)
				})
			}
		}
	})
}

func TestNetReadOnlyMemoryCanOnlyBeSent(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		readOnly := testnet.ReadOnly(t, 100_000)
		c, got := n.Pair(t), pattern(len(readOnly), 1)
		succeed(t, c.Active.Recv(got), c.Passive.Send(readOnly))
		same(t, readOnly, got)
		require.ErrorIs(t, result(t, memoryUses["Recv"](t, c, readOnly)[0]), cm.ErrBadMemory)
	})
}

func TestNetBadPrivateDataIsAnError(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		bad := cm.Params{PrivateData: testnet.Truncated(t, 8)}
		p := n.Provider(t, defaults)
		l, active := n.Listen(t, p), newEndpoint(t, p)
		require.ErrorIs(t, active.Connect(l.Addr().String(), bad).Err(), cm.ErrBadMemory)
		connect := active.Connect(l.Addr().String(), noData)
		passive := getRequest(t, l)
		require.ErrorIs(t, passive.Accept(bad).Err(), cm.ErrBadMemory)
		require.ErrorIs(t, passive.Reject(bad.PrivateData), cm.ErrBadMemory)
		succeed(t, passive.Accept(noData), connect)
	})
}

func TestSimBadBufferBehindACopyEndsTheConnection(t *testing.T) {
	readOnly := testnet.ReadOnly(t, smallMessage)
	bubble(t, func(t *testing.T, n *testnet.Net) {
		nic, c := onSmallNIC(t, n, defaults)
		nic.unpinnable = readOnly
		first, second := c.Active.Recv(readOnly), c.Active.Recv(nil)
		stall := nic.Stall()
		c.Passive.Send(make([]byte, smallMessage))
		c.Passive.Send(nil)
		stall.Clear()
		for _, req := range []*irp.Request{first, second, c.Active.NotifyDisconnect()} {
			require.ErrorIs(t, result(t, req), cm.ErrBadMemory)
		}
	})
}
