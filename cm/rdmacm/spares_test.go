//go:build rdma && linux && cgo

package rdmacm

import (
	"math"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// endedID has ended in order, on a transport with room for one spare and no kernel objects.
func endedID(t *testing.T) *id {
	tr := &transport{presence: new(presence), lanes: testLanes(t)}
	tr.spares.start(1)
	return &id{transport: tr, phase: ended, established: true}
}

func TestOnlyAnOrderlyEndKeepsItsQueuePair(t *testing.T) {
	for name, change := range map[string]func(*id){
		"never established": func(id *id) { id.established = false },
		"failed":            func(id *id) { id.cause = cm.ErrUnreachable },
		"halted":            func(id *id) { id.halted = true },
		"sending":           func(id *id) { id.sends.busy = 1 },
		"bound":             func(id *id) { id.bound = true },
		"no room":           func(id *id) { id.transport.spares.kept = 1 },
		"rxe after Reads":   func(id *id) { id.transport.vendor = rxeVendor; id.transport.domain.readable.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			id := endedID(t)
			change(id)
			assert.False(t, id.keep())
		})
	}
}

func TestSpareIsOfferedOnlyAfterItsTimewaitAndUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		id := endedID(t)
		s := &id.transport.spares
		id.mu.Lock()
		require.True(t, id.keep())
		id.offerIfDue()
		id.mu.Unlock()
		time.Sleep(keepFor - time.Millisecond)
		assert.Nil(t, s.next(id.hosts()))
		id.handle(event{kind: eventTimewaitExit})
		id.handle(event{kind: eventTimewaitExit})
		assert.Same(t, id, s.next(id.hosts()))
		assert.Nil(t, s.next(id.hosts()))

		id.handle(event{kind: eventTimewaitExit})
		time.Sleep(time.Millisecond)
		synctest.Wait()
		id.handle(event{kind: eventTimewaitExit})
		assert.Empty(t, s.offered)
		assert.Zero(t, s.kept)
	})
}

// The peer may then still be sending, whatever the timewait says.
func TestSpareGoesIfItsGoodbyeFails(t *testing.T) {
	for name, e := range map[string]event{
		"unanswered": {kind: eventDisconnected, status: -int(syscall.ETIMEDOUT)},
		"rejected":   {kind: eventRejected},
		"removal":    {kind: eventRemoval},
	} {
		t.Run(name, func(t *testing.T) {
			id := endedID(t)
			id.mu.Lock()
			require.True(t, id.keep())
			id.mu.Unlock()
			id.handle(e)
			id.handle(event{kind: eventTimewaitExit})
			assert.Nil(t, id.transport.spares.next(id.hosts()))
		})
	}
}

func TestSpareLimit(t *testing.T) {
	const entries = defaultDepth + sendDepth
	roce := attributes{vendor: mellanoxVendor, ethernet: true, maxQP: 1 << 17}
	assert.Equal(t, 987, spareLimit(roce, entries, math.MaxUint64))
	assert.Equal(t, 7, spareLimit(roce, entries, 8<<20))
	assert.Equal(t, 15, spareLimit(roce, 1<<15+sendDepth, math.MaxUint64))
	assert.Equal(t, maxSpares, spareLimit(roce, 1+sendDepth, math.MaxUint64))
	assert.Equal(t, 4, spareLimit(attributes{vendor: rxeVendor, ethernet: true, maxQP: 64}, entries, math.MaxUint64))
	assert.Zero(t, spareLimit(attributes{vendor: mellanoxVendor, maxQP: 1 << 17}, entries, math.MaxUint64), "InfiniBand")
	assert.Zero(t, spareLimit(attributes{vendor: 0x8086, ethernet: true, maxQP: 1 << 17}, entries, math.MaxUint64), "another maker")
}
