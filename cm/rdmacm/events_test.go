//go:build rdma && linux && cgo

package rdmacm

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
)

type eventLog []cm.Event

func (l *eventLog) Event(e cm.Event) { *l = append(*l, e) }

func testLanes(t *testing.T) lanes {
	l := newLanes()
	t.Cleanup(l.close)
	return l
}

// Most of these cannot be provoked on a software device, so they are fed to an id
// that has no kernel objects.
func TestEveryEventHasAResult(t *testing.T) {
	rejected := errors.New("any RejectError")
	for name, c := range map[string]struct {
		iwarp bool
		phase phase
		event event
		want  error // nil if the event changes nothing
	}{
		"address error":        {false, resolving, event{kind: eventAddrError, status: -int(syscall.ENODEV)}, cm.ErrUnreachable},
		"route error":          {false, resolving, event{kind: eventRouteError, status: -int(syscall.ETIMEDOUT)}, cm.ErrUnreachable},
		"unreachable":          {false, connecting, event{kind: eventUnreachable, status: -int(syscall.ETIMEDOUT)}, cm.ErrUnreachable},
		"connect error":        {true, connecting, event{kind: eventConnectError, status: -int(syscall.EINVAL)}, cm.ErrProtocol},
		"no listener":          {false, connecting, event{kind: eventRejected, status: reasonNoListener}, cm.ErrRefused},
		"wrong GID":            {false, connecting, event{kind: eventRejected, status: reasonBadGID}, cm.ErrRefused},
		"stale connection":     {false, connecting, event{kind: eventRejected, status: 10}, cmerr.ErrNoAnswer},
		"full, on RoCE":        {false, connecting, event{kind: eventRejected, status: reasonUnsupported, data: []byte(fullMark + "\x00")}, cm.ErrRefused},
		"application's ECE":    {false, connecting, event{kind: eventRejected, status: reasonUnsupported}, rejected},
		"full listener":        {true, connecting, event{kind: eventRejected, data: []byte(cmerr.RefusalData)}, cm.ErrRefused},
		"start of refusal":     {true, connecting, event{kind: eventRejected, data: []byte(cmerr.RefusalData[:rejectData])}, rejected},
		"NIC's reset":          {true, connecting, event{kind: eventRejected, status: -int(syscall.ECONNREFUSED)}, cmerr.ErrNoAnswer},
		"wrong MTU":            {false, connecting, event{kind: eventRejected, status: reasonBadMTU}, cm.ErrUnreachable},
		"MTU's text by a user": {false, connecting, event{kind: eventRejected, status: reasonConsumer, data: fmt.Appendf(nil, mtuMark, 4096, 1024)}, rejected},
		"reply rejected":       {false, accepting, event{kind: eventRejected, status: reasonConsumer}, cm.ErrDisconnected},
		"peer vanished":        {true, connected, event{kind: eventDisconnected, status: -int(syscall.ETIMEDOUT)}, cm.ErrUnreachable},
		"removal":              {false, connected, event{kind: eventRemoval}, cm.ErrDeviceRemoved},
		"address change":       {false, connecting, event{kind: eventAddrChange}, nil},
		"timewait exit":        {false, connected, event{kind: eventTimewaitExit}, nil},
		"late route":           {false, connected, event{kind: eventRouteResolved}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			tr := &transport{presence: new(presence), attributes: attributes{iwarp: c.iwarp}, lanes: testLanes(t)}
			var log eventLog
			id := &id{transport: tr, phase: c.phase, sink: &log}
			for range 2 {
				id.handle(c.event)
				require.NoError(t, tr.lanes.teardown.Flush(t.Context()))
			}
			if c.want == nil {
				assert.Empty(t, log)
				assert.Equal(t, c.phase, id.phase)
				return
			}
			require.Len(t, log, 1)
			assert.Equal(t, cm.EventEnded, log[0].Kind)
			if errors.Is(c.want, rejected) {
				assert.ErrorAs(t, log[0].Err, new(*cm.RejectError))
			} else {
				assert.ErrorIs(t, log[0].Err, c.want)
			}
			assert.Equal(t, errors.Is(c.want, cm.ErrRefused), errors.Is(log[0].Err, cm.ErrRefused))
		})
	}
}

func TestNoListenerForARepeatedRequestIsNoRefusal(t *testing.T) {
	tr, noListener := new(transport), event{kind: eventRejected, status: reasonNoListener}
	assert.ErrorIs(t, tr.requestError(noListener, repeatTime-1), cm.ErrRefused)
	late := tr.requestError(noListener, repeatTime)
	assert.ErrorIs(t, late, cm.ErrDisconnected)
	assert.NotErrorIs(t, late, cm.ErrRefused)

	// A listener that closes refuses the requests in its backlog, however long they have waited.
	closing := event{kind: eventRejected, status: reasonUnsupported, data: []byte(fullMark)}
	assert.ErrorIs(t, tr.requestError(closing, 2*repeatTime), cm.ErrRefused)
}

func TestBounceBufferIsClearedAfterUse(t *testing.T) {
	p := new(bouncePool)
	p.free[0] = []bounceBuffer{{pool: p, bytes: make([]byte, bounceSizes[0])}}
	first, err := p.get(6)
	require.NoError(t, err)
	copy(first.bytes, "secret")
	first.put()
	second, err := p.get(8)
	require.NoError(t, err)
	assert.Same(t, &first.bytes[0], &second.bytes[0])
	assert.Equal(t, make([]byte, 8), second.bytes)
}

type results []error

func (r *results) Complete(_ int, err error) { *r = append(*r, err) }

func TestDREQOvertakesTheHandshakesLastStep(t *testing.T) {
	for name, phase := range map[string]phase{"active": replied, "passive": accepting} {
		t.Run(name, func(t *testing.T) {
			var log eventLog
			var received results
			id := &id{transport: &transport{presence: new(presence), lanes: testLanes(t)}, phase: phase, sink: &log}
			id.recvs.Push(transfer{op: &cm.Op{Kind: cm.OpRecv, Done: &received}, done: true})

			id.handle(event{kind: eventDisconnected})
			require.NoError(t, id.transport.lanes.teardown.Flush(t.Context()))
			assert.Equal(t, results{nil}, received)
			require.Len(t, log, 2)
			assert.Equal(t, cm.EventEstablished, log[0].Kind)
			assert.Equal(t, cm.Event{Kind: cm.EventEnded}, log[1])
		})
	}
}

// The device has acknowledged the message, so its sender has been told that it arrived.
func TestMessageThatCameBeforeTheRTUIsReceived(t *testing.T) {
	var log eventLog
	var received results
	id := &id{transport: &transport{presence: new(presence), lanes: testLanes(t)}, phase: accepting, sink: &log}
	id.recvs.Push(transfer{op: &cm.Op{Kind: cm.OpRecv, Done: &received}, done: true})
	id.recvs.Push(transfer{op: &cm.Op{Kind: cm.OpRecv, Done: &received}})

	id.Disconnect(nil)
	assert.Equal(t, results{nil, cm.ErrDisconnected}, received)
	require.Len(t, log, 1)
	assert.Equal(t, cm.EventEstablished, log[0].Kind)
}

func TestPostThatChangesNothingIsALimit(t *testing.T) {
	id := &id{transport: new(transport), phase: connecting}
	require.ErrorIs(t, id.Post(&cm.Op{Kind: cm.OpSend}), cm.ErrLimit)

	err := asLimit(memoryError("a buffer", syscall.EINVAL))
	require.ErrorIs(t, err, cm.ErrLimit)
	require.ErrorIs(t, err, syscall.EINVAL)
	assert.Equal(t, err, asLimit(err))
}

func TestCompletionQueueShrinksToFit(t *testing.T) {
	upTo := func(most int) func(int) (verbsCQ, error) {
		return func(size int) (verbsCQ, error) {
			if size > most {
				return verbsCQ{}, syscall.ENOMEM
			}
			return verbsCQ{}, nil
		}
	}
	for most, want := range map[int]int{5000: 4095, 2000: 1023, 600: 531} {
		_, size, err := largestCQ(upTo(most), 531, 4095)
		require.NoError(t, err)
		assert.Equal(t, want, size)
	}
	_, _, err := largestCQ(upTo(530), 531, 4095)
	require.ErrorIs(t, err, cm.ErrLimit)
}

func TestBouncePoolLendsWhileItRegisters(t *testing.T) {
	p := new(bouncePool)
	p.register = func([]byte, cm.Access) (*registration, error) {
		require.True(t, p.mu.TryLock())
		p.mu.Unlock()
		return new(registration), nil
	}
	_, err := p.get(1)
	require.NoError(t, err)
}

func TestChainThatDoesNotFitChangesNothing(t *testing.T) {
	tr := &transport{limits: cm.Limits{QueueDepth: 1}, presence: new(presence)}
	tr.bounce.register = func([]byte, cm.Access) (*registration, error) { return new(registration), nil }
	id := &id{transport: tr, phase: connected}
	for _, size := range []int{maxBounce, maxBounce + 1} { // no room, and no registration
		op := &cm.Op{Buf: make([]byte, maxBounce), Next: &cm.Op{Buf: make([]byte, size), Done: new(results)}}
		require.ErrorIs(t, id.Post(op), cm.ErrLimit)
		assert.Zero(t, id.sends.Len())
		assert.Len(t, tr.bounce.free[classOf(maxBounce)], slabSize/maxBounce)
	}
}

func TestWhatIsSignalledInsideAChain(t *testing.T) {
	for name, c := range map[string]struct {
		vendor    uint32
		op        cm.Op
		signalled bool
	}{
		"write":             {rxeVendor, cm.Op{Kind: cm.OpWrite, Buf: make([]byte, 4096)}, false},
		"send":              {siwVendor, cm.Op{Kind: cm.OpSend, Buf: make([]byte, 4095)}, false},
		"send that reports": {rxeVendor, cm.Op{Kind: cm.OpSend, Done: new(results)}, true},
		"read":              {rxeVendor, cm.Op{Kind: cm.OpRead}, true},
		"page on siw":       {siwVendor, cm.Op{Kind: cm.OpWrite, Buf: make([]byte, 4096)}, true},
	} {
		id := &id{transport: &transport{attributes: attributes{quirks: quirksByVendor[c.vendor]}}}
		c.op.Memory = new(registration)
		x := transfer{op: &c.op, work: work{kind: c.op.Kind}}
		require.NoError(t, id.transport.back(&x))
		require.NoError(t, id.describe(new(request), &x, 0))
		assert.Equal(t, c.signalled, !x.unsignalled, name)
	}
}
