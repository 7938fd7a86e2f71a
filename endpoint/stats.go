package endpoint

import (
	"math/bits"
	"sync"
	"time"

	"github.com/wv/wv/cm"
)

// Stats is a provider's figures at one moment.
type Stats struct {
	Alive
	Totals
	Waiting
	// Traffic is the transfers that have succeeded since Open.
	Traffic Traffic
	// Pools sums up the open receive pools.
	Pools PoolStats
	// Links is zero unless the transport's connections share links.
	Links cm.Links
	// BufferedBytes is the memory that counts towards [Config.MaxBuffered].
	BufferedBytes int64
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
	// Failures counts the handshakes that failed, the connections that broke, and the clients that
	// a transport turned away before their request.
	Failures Failures
	// NoReceive counts those of Failures.Protocol that are cm.ErrNoReceive, on either side.
	NoReceive int64
	// ConnectLatency has the time from call to completion of each successful Connect.
	ConnectLatency Histogram
}

// Waiting sums up the [ConnStats] that say who waits for what.
type Waiting struct {
	// Oldest is the age of the oldest pending request of any endpoint.
	Oldest time.Duration
	// Stuck has the number of endpoints for each reason. Its index is a [Stuck].
	Stuck [len(stuckNames)]int
	// Requested is the number of incoming connections that await Accept or Reject.
	Requested int
	// PushingBack and PeerPushingBack are numbers of endpoints.
	PushingBack, PeerPushingBack int
	// OverBudget is the number of endpoints whose peer has used up its part of [Config.MaxBuffered].
	OverBudget int
	// HeldMessages and HeldBytes are what has arrived, and waits for a receive.
	HeldMessages, HeldBytes int
	// Lingering is the number of connections that have ended and still deliver, also after Free.
	Lingering int
}

// PoolStats counts the buffers of receive pools.
type PoolStats struct {
	// Buffers is all of them, and Free those that have no message which is yet to be released.
	Buffers, Free int
	// Queued is the number of messages and ends that wait for Next.
	Queued int
	// Empty is the number of pools that have no free buffer.
	Empty int
}

// Histogram counts durations.
type Histogram struct {
	// Counts[i] is the number below 2^i microseconds that no earlier count has. The
	// last has no upper bound.
	Counts [26]int64
	// Sum is their total.
	Sum time.Duration
}

// Stats returns the current figures. It works after Close too, and looks at each endpoint.
func (p *Provider) Stats() (s Stats) {
	s.QueueDepth, s.BufferedBytes = p.queue.Len(), p.budget.Held()
	s.Regions, s.RegisteredBytes = p.memory.Usage()
	p.totals.mu.Lock()
	s.Totals = p.totals.Totals
	p.totals.mu.Unlock()
	p.handshakes.mu.Lock()
	handshakes := &p.handshakes.totals
	s.Connects, s.Accepts, s.ConnectLatency = handshakes.connects, handshakes.accepts, handshakes.latency
	p.handshakes.mu.Unlock()
	p.mu.Lock()
	s.Endpoints, s.Listeners, s.RecvPools = p.endpoints.Len(), p.listeners.Len(), p.pools.Len()
	endpoints, pools := p.endpoints.Values(), p.pools.Values()
	s.Traffic = p.freed // at the same moment as the list, so that no endpoint is in both or neither
	p.mu.Unlock()
	s.Lingering = int(p.deliveries.orphans.Load())
	for _, ep := range endpoints {
		s.Requests += ep.pendingRequests()
		if ep.hasID.Load() {
			s.IDs++
		}
		e := ep.stats(false)
		s.Grants += e.Grants
		s.Traffic.add(&e.Done)
		s.include(&e)
	}
	for _, pool := range pools {
		s.Pools.add(pool)
	}
	s.Links = p.transport.Links()
	return s
}

func (w *Waiting) include(e *ConnStats) {
	count := func(n *int, applies bool) {
		if applies {
			*n++
		}
	}
	w.Oldest = max(w.Oldest, e.Oldest)
	w.HeldMessages += e.Unreceived
	w.HeldBytes += e.UnreceivedBytes
	count(&w.Stuck[e.Stuck], e.Stuck != NotStuck)
	count(&w.Requested, e.State == Requested)
	count(&w.PushingBack, e.PushingBack)
	count(&w.PeerPushingBack, e.PeerPushingBack)
	count(&w.OverBudget, e.OverBudget)
	count(&w.Lingering, e.Lingering)
}

// add counts a pool in. Its buffers in use are those filled less those released, which is right
// even after those counts have wrapped.
func (s *PoolStats) add(pool *RecvPool) {
	pool.arrivals.Lock()
	defer pool.arrivals.Unlock()
	inUse := pool.filled
	for i := range pool.releases {
		inUse -= pool.releases[i].Load()
	}
	free := len(pool.releases) - int(inUse)
	s.Buffers += len(pool.releases)
	s.Free += free
	s.Queued += pool.arrivals.LenLocked()
	if free == 0 {
		s.Empty++
	}
}

type totals struct {
	mu sync.Mutex
	Totals
	histories [len(failureCauses)]history
}

func (t *totals) add(change func(*Totals)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.Totals)
}

// handshakeTotals count the successes, under a lock that those hold anyway.
type handshakeTotals struct {
	connects, accepts int64
	latency           Histogram
}

func (t *handshakeTotals) countAccept(err error) {
	if err == nil {
		t.accepts++
	}
}

func (t *handshakeTotals) countConnect(err error, took time.Duration) {
	if err == nil {
		t.connects++
		t.latency.add(took)
	}
}

func (h *Histogram) add(d time.Duration) {
	h.Counts[min(bits.Len64(uint64(d/time.Microsecond)), len(h.Counts)-1)]++
	h.Sum += d
}
