//go:build rdma && linux && cgo

package rdmacm

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// Behind a keep-alive that a dead peer does not answer, the bind would hold up the window's Close.
func TestBindIsNotPostedBehindAKeepAlive(t *testing.T) {
	id := &id{transport: new(transport), phase: connected, windows: windows{bindable: true}}
	id.own.Push(transfer{work: work{kind: cm.OpWrite}})
	id.own.notePosted()
	w := &window{id: id}
	id.windows.unbound.PushBack(&w.member, w)
	require.NotPanics(t, id.feedBinds, "the id has no queue pair to post to")
	require.False(t, w.posted)

	id.own.countBusy(id.own.At(0), -1)
	id.own.complete(nil)
	require.True(t, id.onlyBinding())
}

func TestBindThatNeverCompletesEndsTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		id := &id{transport: &transport{presence: new(presence), lanes: testLanes(t)}, phase: accepting, sink: &log, queue: new(completionQueue)}
		w := &window{id: id, posted: true, settled: make(chan struct{})}
		w.awaitBind()
		require.NoError(t, id.transport.lanes.teardown.Flush(t.Context()))
		require.Equal(t, eventLog{{Kind: cm.EventEnded, Err: errBindTimeout}}, log)
	})
}
