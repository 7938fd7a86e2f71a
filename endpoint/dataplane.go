package endpoint

import (
	"sync/atomic"

	"github.com/wv/wv/internal/poll"
)

// dataPlane is an endpoint's transfers and grants. It is made when first needed, since it is larger
// than all the rest, and many connections carry nothing but their private data.
//
// A transfer that succeeds on a live connection takes no lock of the control plane, apart from the first.
type dataPlane struct {
	ep           *Endpoint
	sends, recvs queue
	done         Traffic // Recvs is guarded by recvs.mu, and the rest by sends.mu

	// One of these may take the place of receives.
	attachment atomic.Pointer[attachment]
	stream     atomic.Pointer[Stream]

	// If the id can be polled, it has a source of its own or else that of its link.
	own    *poller
	shared poll.Shared

	// Guarded by ep.mu.
	grants   map[uint32]*Grant // by key
	granting int32             // Grant calls that are with the transport
}

// dataPlane makes it if there is none. The caller holds no lock.
func (ep *Endpoint) dataPlane() *dataPlane {
	if d := ep.data.Load(); d != nil {
		return d
	}
	return ep.newDataPlane()
}

func (ep *Endpoint) newDataPlane() *dataPlane {
	d := &dataPlane{ep: ep}
	d.sends.dataPlane, d.recvs.dataPlane = d, d
	if !ep.provider.limits.PostsAll {
		backlogs := new([2]backlog)
		d.sends.backlog, d.recvs.backlog = &backlogs[0], &backlogs[1]
	}
	if open := ep.gate.Enter(); open {
		defer ep.gate.Leave() // so that Free finds the data plane of every call that it has let in
		d.usePoller(ep.id.Poller())
	}
	ep.data.CompareAndSwap(nil, d)
	return ep.data.Load()
}

// pool returns nil unless the endpoint receives from one. d may be nil.
func (d *dataPlane) pool() *attachment {
	if d == nil {
		return nil
	}
	return d.attachment.Load()
}

// takesReceives is false if the messages go to a pool or a stream.
func (d *dataPlane) takesReceives() bool { return d.attachment.Load() == nil && d.stream.Load() == nil }

// pendingSends returns the number of pending requests in the send queue.
func (ep *Endpoint) pendingSends() int32 {
	if d := ep.data.Load(); d != nil {
		return d.sends.requests.Load()
	}
	return 0
}
