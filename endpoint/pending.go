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

// outstanding is the send queue's pending transfers, oldest first. It is guarded by ep.sends.mu.
//
// A transfer gets its time only after it has gone to the transport. So the clock delays none,
// and is never read for one that completes at once.
type outstanding struct{ list.List[transfer] }

const unstamped = time.Duration(-1)

func (o *outstanding) add(t *transfer) {
	t.since = unstamped
	o.PushBack(&t.member, t)
}

// stamp gives the newest transfers their time, if they have none.
func (o *outstanding) stamp(p *Provider) {
	t := o.Back()
	if t == nil || t.since != unstamped {
		return
	}
	now := p.now()
	for ; t != nil && t.since == unstamped; t = t.member.Prev() {
		t.since = now
	}
}

// now returns the time since Open.
func (p *Provider) now() time.Duration { return time.Since(p.handshakes.epoch) }

// pending fills in s.Pending, and the oldest transfer. Unless all is set, it leaves out the
// pieces of all but that one, and so takes no longer for a long queue. The caller holds no lock.
func (ep *Endpoint) pending(s *ConnStats, all bool) {
	s.Pending.Recvs.Transfers = int64(ep.recvs.requests.Load())
	ep.sends.mu.Lock()
	defer ep.sends.mu.Unlock()
	oldest := ep.outstanding.Front()
	if oldest == nil {
		return
	}
	ep.outstanding.stamp(ep.provider) // Its poster may be stuck in the device.
	s.Oldest, s.OldestOp = ep.provider.now()-oldest.since, oldest.name()
	for t := oldest; t != nil && (all || t == oldest); t = t.member.Next() {
		s.Pending.addSendQueue(&t.traffic)
		if t.flush != nil {
			s.Pending.Flushes++
		}
	}
}

// pendingAfterEnd adds the Flushes of a connection that has ended. They wait for its delivery, and
// are no longer in the send queue. It needs ep.mu.
func (ep *Endpoint) pendingAfterEnd(s *ConnStats) {
	s.Pending.Flushes = 0
	for w := ep.watchers.Front(); w != nil; w = w.member.Next() {
		if w.op != opFlush {
			continue
		}
		s.Pending.Flushes++
		if age := ep.provider.now() - w.since; age >= s.Oldest {
			s.Oldest, s.OldestOp = age, opFlush
		}
	}
}
