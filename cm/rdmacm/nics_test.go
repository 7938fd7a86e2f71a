//go:build rdma && linux && cgo

package rdmacm

// These tests feed in what NICs report according to their drivers' source, and no software device does.

import (
	"encoding/binary"
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
)

// endAfter returns the error with which a connected id ends after f.
func endAfter(t *testing.T, a attributes, f func(*id)) error {
	var log eventLog
	id := &id{transport: &transport{presence: new(presence), attributes: a, lanes: testLanes(t)}, phase: connected, sink: &log}
	id.device.Lock() // which holds the teardown back
	f(id)
	id.device.Unlock()
	require.NoError(t, id.transport.lanes.teardown.Flush(t.Context()))
	require.Len(t, log, 1)
	return log[0].Err
}

func TestIntelsRejectAndReset(t *testing.T) {
	tr := &transport{attributes: attributes{iwarp: true, quirks: quirksByVendor[intelVendor]}}
	assert.ErrorAs(t, tr.rejectError(event{status: -int(syscall.ECONNREFUSED)}), new(*cm.RejectError))
	assert.ErrorIs(t, tr.rejectError(event{status: -int(syscall.ECONNRESET)}), cmerr.ErrNoAnswer)
}

func TestCompletionOutranksAnEarlierEvent(t *testing.T) {
	for kind, alone := range map[asyncKind]error{asyncBadAccess: cm.ErrAccess, asyncQPFatal: cm.ErrProtocol} {
		for status, want := range map[workStatus]error{workNoAnswer: cm.ErrUnreachable, workFlushed: alone} {
			err := endAfter(t, attributes{}, func(id *id) {
				id.sends.Push(transfer{op: &cm.Op{Kind: cm.OpWrite}})
				id.sends.notePosted()
				id.inbox.fileEvent(kind)
				id.handleInbox()
				id.inbox.fileCompletion(&completion{status: uint32(status)})
				id.handleInbox()
			})
			assert.ErrorIs(t, err, want)
		}
	}
}

func TestResetBehindAReceiptIsOrderly(t *testing.T) {
	for receipt := range uint64(2) {
		err := endAfter(t, attributes{iwarp: true, quirks: quirksByVendor[intelVendor]}, func(id *id) {
			id.mailbox = mailbox{bytes: make([]byte, fenceByte+1), peer: cm.Remote{Len: 1}}
			binary.BigEndian.PutUint64(id.mailbox.bytes[receiptIn:], receipt)
			id.handle(event{kind: eventDisconnected, status: -int(syscall.ECONNRESET)})
		})
		assert.Equal(t, receipt == 0, errors.Is(err, syscall.ECONNRESET))
		assert.Equal(t, receipt == 1, err == nil)
	}
}
