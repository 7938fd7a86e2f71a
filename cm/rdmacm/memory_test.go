//go:build rdma && guest

package rdmacm_test

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestBadBufferEndsTheConnection(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		for name, size := range map[string]int{"bounced": 64, "registered": 64 << 10} {
			for _, kind := range []cm.OpKind{cm.OpRecv, cm.OpRead} {
				t.Run(kind.String()+" "+name, func(t *testing.T) {
					bad := testnet.ReadOnly(t, size)
					c := lossyPair(t, n)
					var req, next *irp.Request
					if kind == cm.OpRecv {
						req, next = c.Active.Recv(bad), c.Active.Recv(make([]byte, 8))
						c.Passive.Send(make([]byte, size))
						c.Passive.Send([]byte("next"))
					} else {
						region, err := c.Server.Alloc(size, cm.RemoteRead)
						require.NoError(t, err)
						req, next = c.Active.Read(bad, region.Remote()), c.Active.Read(make([]byte, 8), region.Remote())
					}
					require.ErrorIs(t, req.Wait(testnet.Context(t)), cm.ErrBadMemory)
					require.Error(t, next.Wait(testnet.Context(t)))
					require.ErrorIs(t, endOf(t, c.Active), cm.ErrBadMemory)
				})
			}
		}
		t.Run("send", func(t *testing.T) {
			bad := testnet.Truncated(t, 64)
			c := lossyPair(t, n)
			recv := c.Passive.Recv(make([]byte, 64))
			send := c.Active.Send(bad)
			c.Active.Send([]byte("next"))
			require.ErrorIs(t, send.Wait(testnet.Context(t)), cm.ErrBadMemory)
			require.Error(t, recv.Wait(testnet.Context(t)))
		})
	})
}

func TestMemoryThatCannotBePinned(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		truncated, readOnly := testnet.Truncated(t, 8192), testnet.ReadOnly(t, 8192)
		p := n.Provider(t, defaults)
		for _, b := range [][]byte{truncated, readOnly} {
			_, err := p.Register(b, cm.RemoteWrite)
			require.ErrorIs(t, err, cm.ErrBadMemory)
			require.ErrorIs(t, err, cm.ErrLimit)
		}
	})
}

// holder takes every request.
type holder chan cm.ID

func (h holder) Request(id cm.ID, _ cm.Event) cm.Sink {
	h <- id
	return make(eventChan, 2)
}

func (holder) Fail(error) {}

func (holder) Dropped(net.Addr, error) {}

func (holder) Plain(*net.TCPConn, []byte) bool { return false }

// It calls the transport itself, since an endpoint hands it a copy.
func TestBadPrivateData(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		bad := testnet.Truncated(t, 8)
		tr, err := n.Driver.Open(cm.Options{})
		require.NoError(t, err)
		defer func() { require.NoError(t, tr.Close(t.Context())) }()
		requests := make(holder, 1)
		l, err := tr.Listen(n.AnyPort(), requests)
		require.NoError(t, err)
		defer l.Destroy()
		connect := func(data []byte) (cm.ID, error) {
			events := make(eventChan, 2)
			id, err := tr.NewID(events)
			require.NoError(t, err)
			_, err = id.Resolve(l.Addr().String())
			require.NoError(t, err)
			require.Equal(t, cm.EventResolved, (<-events).Kind)
			return id, id.Connect(cm.Params{PrivateData: data})
		}

		active, err := connect(bad)
		active.Destroy()
		require.ErrorIs(t, err, cm.ErrBadMemory)
		for _, answer := range []func(cm.ID) error{
			func(id cm.ID) error { return id.Accept(cm.Params{PrivateData: bad}) },
			func(id cm.ID) error { return id.Reject(bad) },
		} {
			active, err := connect(nil)
			require.NoError(t, err)
			passive := <-requests
			err = answer(passive)
			passive.Destroy()
			active.Destroy()
			require.ErrorIs(t, err, cm.ErrBadMemory)
		}
	})
}

func TestReceiveThatStartsInABounceBuffer(t *testing.T) {
	rdmacm.TreatRxeLikeConnectX(t)
	c, ctx := lossyPair(t, rxe(t)), testnet.Context(t)
	region := alloc(t, c.Server, 5000, cm.RemoteWrite)
	for _, room := range []int{8, 64, 65, 5000} {
		for _, size := range []int{0, 1, min(room, 64), room} {
			message, want := make([]byte, size), bytes.Repeat([]byte("-"), 5000)
			rand.Read(message)
			copy(region.Bytes(), want)
			copy(want, message)
			require.NoError(t, irp.WaitAll(ctx, c.Passive.Recv(region.Bytes()[:room]), c.Active.Send(message)))
			require.True(t, bytes.Equal(want, region.Bytes()), "%d bytes into %d", size, room)
		}
	}

	batch := c.Active.NewBatch()
	batch.WriteImm(nil, region.Remote(), 42)
	require.NoError(t, irp.WaitAll(ctx, c.Passive.Recv(region.Bytes()[:100]), batch.Post()))
	require.EqualValues(t, 42, binary.BigEndian.Uint64(region.Bytes()))

	mapped, err := syscall.Mmap(-1, 0, 8192, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	require.NoError(t, err)
	defer func() { require.NoError(t, syscall.Munmap(mapped)) }()
	recv := c.Passive.Recv(mapped)
	require.NoError(t, syscall.Mprotect(mapped, syscall.PROT_NONE))
	c.Active.Send([]byte("short"))
	require.ErrorIs(t, recv.Wait(ctx), cm.ErrBadMemory)
}
