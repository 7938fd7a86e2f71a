//go:build rdma && linux && cgo

package rdmacm

// These tests feed in what NICs report according to their drivers' source, and no software device does.

import (
	"encoding/binary"
	"errors"
	"slices"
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

func TestReplyWithDepthsOfZero(t *testing.T) {
	for vendor, want := range map[uint32]error{alibabaVendor: nil, chelsioVendor: cm.ErrLimit} {
		id, _ := postingID(t, attributes{iwarp: true, quirks: quirksByVendor[vendor]})
		id.phase, id.sink = connecting, new(eventLog)
		id.handle(event{kind: eventEstablished})
		assert.ErrorIs(t, id.Post(&cm.Op{Kind: cm.OpFlush, Done: new(results)}), want)
	}
}

func TestWildcardListensAlthoughADeviceRefusesIPv6(t *testing.T) {
	listen := func(answers ...error) error {
		return listenOnEach(make([]cmID, len(answers)), func(cmID) error {
			err := answers[0]
			answers = slices.Delete(answers, 0, 1)
			return err
		})
	}
	refused := failed("rdma_listen", syscall.EAFNOSUPPORT)
	assert.NoError(t, listen(nil, refused))
	assert.ErrorIs(t, listen(refused), refused, "an IPv6 address of its own")
	assert.ErrorIs(t, listen(nil, syscall.EADDRINUSE), syscall.EADDRINUSE)
}

func TestMailboxForARequestWhoseDepthsAreHidden(t *testing.T) {
	fromIntel, fromAlibaba := readDepths{out: 64}, readDepths{in: 128, out: 128} // each NIC's own limits
	for _, always := range []bool{false, true} {
		s, err := Driver{AlwaysOfferMailbox: always}.settings()
		require.NoError(t, err)
		tr := &transport{attributes: attributes{iwarp: true}, settings: s}
		assert.True(t, tr.offersMailbox(markedReads))
		assert.Equal(t, always, tr.offersMailbox(fromIntel))
		assert.Equal(t, always, tr.offersMailbox(fromAlibaba))
		tr.iwarp = false
		assert.False(t, tr.offersMailbox(markedReads))
	}
}
