package endpoint

import (
	"time"

	"github.com/wv/wv/internal/list"
)

// Pending is the transfers that an endpoint has started and not completed.
type Pending struct {
	// Traffic has all the pieces of a batch until the whole is complete. Recvs has no bytes.
	Traffic
	// Flushes is the number of those that wait for the peer's answer.
	Flushes int
}

// outstanding is the send queue's pending transfers, oldest first. It is guarded by that queue's lock.
//
// A transfer gets its time only after it has gone to the transport. So the clock delays none,
// and is never read for one that completes at once.
type outstanding struct{ list.List[entry] }

// entry is the place there of a single or a transfer.
type entry struct {
	member   list.Node[entry]
	since    time.Duration
	single   *single
	transfer *transfer
}

const unstamped = time.Duration(-1)

func (o *outstanding) add(e *entry, since time.Duration) {
	for last := o.Back(); since != unstamped && last != nil && last.since == unstamped; last = last.member.Prev() {
		last.since = since
	}
	e.since = since
	o.PushBack(&e.member, e)
}

func (o *outstanding) remove(e *entry) {
	if e.member.Linked() {
		o.Remove(&e.member)
	}
}

// stamp gives the newest transfers their time, if they have none.
func (o *outstanding) stamp(p *Provider) {
	for e := o.Back(); e != nil && e.since == unstamped; e = e.member.Prev() {
		e.since = p.now()
	}
}

func (e *entry) name() string {
	if e.single != nil {
		return e.single.op.Kind.String()
	}
	return e.transfer.name()
}

func (e *entry) addTo(p *Pending) {
	if e.single != nil {
		p.count(e.single.op.Kind, len(e.single.op.Buf))
		return
	}
	p.addSendQueue(&e.transfer.traffic)
	if e.transfer.flush != nil {
		p.Flushes++
	}
}

// pending fills in s.Pending, and the oldest transfer. Unless all is set, it leaves out the
// pieces of all but that one, and so takes no longer for a long queue. The caller holds no lock.
// d may be nil.
func (d *dataPlane) pending(s *ConnStats, all bool) {
	if d == nil {
		return
	}
	p := d.ep.provider
	s.Pending.Recvs.Transfers = int64(d.recvs.requests.Load())
	d.sends.mu.Lock()
	defer d.sends.mu.Unlock()
	oldest := d.sends.outstanding.Front()
	if oldest == nil {
		return
	}
	d.sends.outstanding.stamp(p) // Its poster may be stuck in the device.
	s.Oldest, s.OldestOp = p.now()-oldest.since, oldest.name()
	for e := oldest; e != nil && (all || e == oldest); e = e.member.Next() {
		e.addTo(&s.Pending)
	}
}

// pendingAfterEnd adds the Flushes of a connection that has ended. They wait for its delivery, and
// are no longer in the send queue. It needs ep.mu.
func (ep *Endpoint) pendingAfterEnd(s *ConnStats) {
	s.Pending.Flushes = 0
	for w := ep.end.watchers.Front(); w != nil; w = w.member.Next() {
		if w.op != opFlush {
			continue
		}
		s.Pending.Flushes++
		if age := ep.provider.now() - w.since; age >= s.Oldest {
			s.Oldest, s.OldestOp = age, opFlush
		}
	}
}

// pendingRequests returns how many of the endpoint's requests are not complete. It takes ep.mu.
func (ep *Endpoint) pendingRequests() int {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	n := ep.end.watchers.Len()
	if ep.handshake.pending() {
		n++
	}
	if d := ep.data.Load(); d != nil {
		n += int(d.sends.requests.Load() + d.recvs.requests.Load())
	}
	return n
}
