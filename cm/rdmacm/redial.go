//go:build rdma && linux && cgo

package rdmacm

// A peer that has missed the end of a queue pair's last connection, because one message
// was lost, rejects a request with that number as stale. The Connect then starts again,
// once and unseen by the sink, with a new kernel id and a new queue pair.

import (
	"context"

	"github.com/wv/wv/workqueue"
)

// redial is guarded by id.mu, apart from data, which is set before the request is sent.
type redial struct {
	data  []byte // Connect's private data
	begun bool
	due   bool // the old kernel id is still there
}

// redials reports whether it has dealt with the event. It needs id.mu.
func (id *id) redials(e event) bool {
	if e.kind != eventRejected || e.status != reasonStale || id.phase != connecting || id.bound || id.redial.begun {
		return false
	}
	id.phase, id.redial.begun, id.redial.due = resolving, true, true
	id.redialIfDue()
	return true
}

// redialIfDue waits for the calls that still use the old kernel id. It needs id.mu.
func (id *id) redialIfDue() {
	if id.redial.due && !id.calling && !id.routing {
		id.redial.due = false
		id.transport.lanes.routes.Insert(&workqueue.Work{Func: id.resolveAgain})
	}
}

func (id *id) resolveAgain() {
	id.device.Lock()
	id.mu.Lock()
	kernel, addr := id.kernel, id.remote.String()
	id.kernel = cmID{}
	id.mu.Unlock()
	if kernel.exists() { // unless the connection has ended meanwhile
		_ = kernel.close()
	}
	id.device.Unlock()

	if err := id.resolve(context.Background(), addr); err != nil {
		id.abort(err)
	}
}

// connectAgain is no call of the caller's, so it holds id.device to keep the kernel id alive.
func (id *id) connectAgain() {
	id.device.Lock()
	defer id.device.Unlock()
	if id.over() != nil {
		return
	}
	stale, queue := id.qp, id.queue
	err := id.makeQP() // first, or the device might give it the same number
	if err == nil {
		_ = stale.close() // fails only if the device has gone
		id.transport.queues.leave(queue)
		err = id.kernel.connect(id.qp.number(), id.transport.readDepths(), id.redial.data)
	}
	if err != nil {
		id.abort(err)
	}
}
