//go:build rdma && linux && cgo

package rdmacm

// These tests look at the work requests that a NIC's library would be given.

import (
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
	tr := &transport{attributes: a, limits: cm.Limits{QueueDepth: 8}, presence: new(presence)}
	tr.bounce.register = func([]byte, cm.Access) (*registration, error) { return &registration{key: bounceKey}, nil }
	id := &id{transport: tr, phase: connected, initialised: true, reads: readDepths{out: maxReads}}
	*(*unsafe.Pointer)(unsafe.Pointer(&id.qp.c)) = qp.Pointer()
	return id, qp
}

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
