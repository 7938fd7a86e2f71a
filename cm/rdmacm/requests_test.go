//go:build rdma && linux && cgo

package rdmacm

// These tests look at the work requests that a NIC's library would be given.

import (
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/rdmacm/internal/fakeqp"
)

const regionKey, bounceKey = 0x100, 0x200

// postingID returns a connected id on such a device, and its queue pair.
func postingID(t *testing.T, a attributes) (*id, fakeqp.QP) {
	qp := fakeqp.New()
	t.Cleanup(qp.Free)
	tr := &transport{attributes: a, limits: cm.Limits{QueueDepth: 8}, presence: new(presence), lanes: testLanes(t)}
	tr.bounce.register = func([]byte, cm.Access) (*registration, error) { return &registration{key: bounceKey}, nil }
	id := &id{transport: tr, phase: connected, initialised: true, reads: readDepths{out: maxReads}}
	*(*unsafe.Pointer)(unsafe.Pointer(&id.qp.c)) = qp.Pointer()
	*(*unsafe.Pointer)(unsafe.Pointer(&tr.domain.pd.c)) = qp.Domain()
	return id, qp
}

func madeBy(vendor uint32) attributes { return attributes{quirks: quirksByVendor[vendor]} }

func registeredOp(kind cm.OpKind, size int) *cm.Op {
	return &cm.Op{Kind: kind, Buf: make([]byte, size), Memory: &registration{key: regionKey}, Done: new(results)}
}

func TestEmptyTransferCarriesNoEarlierBuffer(t *testing.T) {
	for _, kind := range []cm.OpKind{cm.OpWrite, cm.OpRead, cm.OpSend, cm.OpFlush} {
		id, qp := postingID(t, attributes{})
		require.NoError(t, id.Post(registeredOp(cm.OpWrite, 1000)))
		require.NoError(t, id.Post(&cm.Op{Kind: kind, Done: new(results)}))
		posted := qp.Requests()
		require.Len(t, posted, 2)
		assert.EqualValues(t, 1000, posted[0].First.Len)
		assert.Empty(t, posted[1].Buffers, kind)
		assert.Zero(t, posted[1].First, kind)
	}
}

func TestEmptyTransferOnIwarpAvoidsKeyZero(t *testing.T) {
	for _, vendor := range []uint32{intelVendor, siwVendor} {
		a := madeBy(vendor)
		a.iwarp = true
		id, qp := postingID(t, a)
		id.checkPeer(nil) // which sends a keep-alive
		require.NoError(t, id.Post(&cm.Op{Kind: cm.OpWrite, Done: new(results)}))
		require.NoError(t, id.Post(&cm.Op{Kind: cm.OpFlush, Done: new(results)}))
		write := registeredOp(cm.OpWrite, 100)
		write.Remote.Key = 7
		require.NoError(t, id.Post(write))

		posted := qp.Requests()
		require.Len(t, posted, 4)
		for _, r := range posted[:3] {
			assert.EqualValues(t, 1, r.RemoteKey)
			assert.Zero(t, r.First.Len)
		}
		assert.True(t, posted[2].Read)
		assert.EqualValues(t, 1, posted[2].First.Key)
		assert.EqualValues(t, 7, posted[3].RemoteKey)
	}
}

// mana reports no vendor.
func TestUnknownDriverGetsNoInlineData(t *testing.T) {
	id, qp := postingID(t, madeBy(0))
	id.transport.qpSize.inline = id.transport.probeInline(verbsCQ{}) // which must not ask the library
	require.NoError(t, id.Post(&cm.Op{Kind: cm.OpSend, Buf: make([]byte, 8), Done: new(results)}))
	r := qp.Requests()[0]
	assert.False(t, r.Inline)
	assert.EqualValues(t, bounceKey, r.First.Key)
}

func writeThenSend() *cm.Op {
	return &cm.Op{Kind: cm.OpWrite, Buf: make([]byte, 8), Next: registeredOp(cm.OpSend, 16)}
}

func TestChelsioGetsAWriteAndASendInTwoCalls(t *testing.T) {
	for vendor, secondCall := range map[uint32]int{chelsioVendor: 1, intelVendor: 0} {
		id, qp := postingID(t, madeBy(vendor))
		require.NoError(t, id.Post(writeThenSend()))
		posted := qp.Requests()
		require.Len(t, posted, 2)
		assert.Equal(t, secondCall, posted[1].Call)
	}

	id, qp := postingID(t, attributes{iwarp: true, quirks: quirksByVendor[chelsioVendor]})
	qp.Refuse(syscall.EINVAL)
	require.NoError(t, id.Post(writeThenSend()))
	assert.Len(t, qp.Requests(), 1, "the Send does not follow a Write that was refused")
}

func TestChelsiosRefusalOfAPostAtTheCloseIsNoFault(t *testing.T) {
	for vendor, want := range map[uint32]error{chelsioVendor: nil, intelVendor: syscall.EINVAL} {
		poster, qp := postingID(t, attributes{})
		qp.Refuse(syscall.EINVAL)
		err := endAfter(t, attributes{iwarp: true, quirks: quirksByVendor[vendor]}, func(id *id) {
			id.transport.limits.QueueDepth, id.initialised, id.qp = 1, true, poster.qp
			require.NoError(t, id.Post(&cm.Op{Kind: cm.OpRecv, Done: new(results)}))
			id.qp = verbsQP{} // which the teardown must not be given
			id.handle(event{kind: eventDisconnected})
		})
		assert.ErrorIs(t, err, want)
	}
}

func TestConnectXCopiesIntoNoMemoryOfTheCallers(t *testing.T) {
	id, qp := postingID(t, madeBy(mellanoxVendor))
	short, long := registeredOp(cm.OpRecv, 64), registeredOp(cm.OpRecv, 5000)
	require.NoError(t, id.Post(short))
	require.NoError(t, id.Post(long))
	head := func(i int) fakeqp.Buffer {
		return fakeqp.Buffer{Addr: addressOf(id.recvs.At(i).bounce.bytes), Len: 64, Key: bounceKey}
	}
	posted := qp.Requests()
	assert.Equal(t, []fakeqp.Buffer{head(0)}, posted[0].Buffers)
	assert.Equal(t, []fakeqp.Buffer{head(1), {Addr: addressOf(long.Buf[64:]), Len: 5000 - 64, Key: regionKey}}, posted[1].Buffers)
}
