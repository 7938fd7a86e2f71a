package endpoint

import (
	"context"
	"errors"
	"math/bits"
	"net"
	"sync"
	"time"

	"github.com/wv/wv/cm"
)

// Stats is a provider's figures at one moment.
type Stats struct {
	Alive
	Totals
	// QueueDepth is the number of work items that are queued or running.
	QueueDepth int
}

// Alive is what exists now. It is the zero value when nothing has leaked.
type Alive struct {
	// Endpoints, Listeners, Regions and RecvPools are those not yet freed or closed. Endpoints
	// include the requests that wait in a backlog, and each pool is a region too.
	Endpoints, Listeners, Regions, RecvPools int
	// Grants is the number of those that have not ended.
	Grants int
	// IDs is the number of the endpoints' CM ids not yet destroyed.
	IDs int
	// Requests is the number of requests not yet complete.
	Requests int
	// RegisteredBytes counts towards [Config.MaxRegistered].
	RegisteredBytes int64
}

// Totals is what has happened since Open.
type Totals struct {
	// Connects and Accepts count those that succeeded, and Rejects this side's calls of Reject.
	Connects, Accepts, Rejects int64
	// BacklogDrops counts the requests refused because of Backlog or MaxEndpoints.
	BacklogDrops int64
	// FlushWaits counts the Frees that found a device call running, and waited for it.
	FlushWaits int64
	// Undelivered counts the connections whose completed Sends or Writes may not have reached
	// the peer, and Unreceived the messages that had arrived and were dropped.
	Undelivered, Unreceived int64
	// Failures counts the handshakes that failed and the connections that broke.
	Failures Failures
	// ConnectLatency has the time from call to completion of each successful Connect.
	ConnectLatency Histogram
}

// Failures has a count for each cause.
type Failures struct {
	Refused       int64 // cm.ErrRefused
	Rejected      int64 // *cm.RejectError
	TimedOut      int64 // ConnectTimeout, or the deadline of a Wait for a handshake
	Cancelled     int64 // a handshake was cancelled, or its endpoint freed
	Unreachable   int64 // cm.ErrUnreachable
	Access        int64 // cm.ErrAccess
	Protocol      int64 // cm.ErrProtocol, cm.ErrNoReceive or cm.ErrTooLong
	DeviceRemoved int64 // cm.ErrDeviceRemoved
	Other         int64 // such as a reset, or a peer that gave up the handshake
}

// Histogram counts durations.
type Histogram struct {
	// Counts[i] is the number below 2^i microseconds that no earlier count has. The
	// last has no upper bound.
	Counts [26]int64
	// Sum is their total.
	Sum time.Duration
}

// Stats returns the current figures. It works after Close too, and reads a counter of each endpoint.
func (p *Provider) Stats() (s Stats) {
	s.QueueDepth = p.queue.Len()
	s.Regions, s.RegisteredBytes = p.memory.Usage()
	p.totals.mu.Lock()
	s.Totals = p.totals.Totals
	p.totals.mu.Unlock()
	p.handshakes.mu.Lock()
	s.Connects, s.Accepts, s.ConnectLatency = p.handshakes.connects, p.handshakes.accepts, p.handshakes.latency
	p.handshakes.mu.Unlock()
	p.mu.Lock()
	s.Endpoints, s.Listeners, s.RecvPools = p.endpoints.Len(), p.listeners.Len(), p.pools.Len()
	endpoints := p.endpoints.Values()
	p.mu.Unlock()
	for _, ep := range endpoints {
		s.Requests += int(ep.requests.Load() + ep.sends.requests.Load() + ep.recvs.requests.Load())
		if ep.hasID.Load() {
			s.IDs++
		}
		ep.mu.Lock()
		s.Grants += len(ep.grants)
		ep.mu.Unlock()
	}
	return s
}

type totals struct {
	mu sync.Mutex
	Totals
}

func (t *totals) add(change func(*Totals)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.Totals)
}

func (h *Histogram) add(d time.Duration) {
	h.Counts[min(bits.Len64(uint64(d/time.Microsecond)), len(h.Counts)-1)]++
	h.Sum += d
}

func (f *Failures) count(err error) {
	_, rejected := errors.AsType[*cm.RejectError](err)
	switch {
	case rejected:
		f.Rejected++
	case errors.Is(err, cm.ErrRefused):
		f.Refused++
	case errors.Is(err, context.DeadlineExceeded):
		f.TimedOut++
	case errors.Is(err, context.Canceled), errors.Is(err, errCancelled), errors.Is(err, net.ErrClosed):
		f.Cancelled++
	case errors.Is(err, cm.ErrUnreachable):
		f.Unreachable++
	case errors.Is(err, cm.ErrAccess):
		f.Access++
	case errors.Is(err, cm.ErrProtocol), errors.Is(err, cm.ErrNoReceive), errors.Is(err, cm.ErrTooLong):
		f.Protocol++
	case errors.Is(err, cm.ErrDeviceRemoved):
		f.DeviceRemoved++
	default:
		f.Other++
	}
}
