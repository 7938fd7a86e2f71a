package endpoint

import (
	"time"

	"github.com/wv/wv/internal/list"
)

// admission limits the Connects under way to each destination. It is guarded by handshakes.mu.
type admission struct {
	limit        int
	destinations map[string]*destination
}

type destination struct {
	addr     string
	admitted int
	waiting  list.List[handshake]
	answers  answers
}

// join reports whether h is admitted. If not, it waits.
func (a *admission) join(h *handshake, addr string) bool {
	d := a.destinations[addr]
	if d == nil {
		d = &destination{addr: addr}
		a.destinations[addr] = d
	}
	h.to = d
	if d.admitted >= a.limit {
		d.waiting.PushBack(&h.member, h)
		return false
	}
	d.admitted++
	return true
}

// leave undoes join, and returns the Connect that is admitted in h's place, or nil. h must have no deadline.
func (a *admission) leave(h *handshake) (next *handshake) {
	d := h.to
	h.to = nil
	if waited := d.waiting.Remove(&h.member); waited {
		return nil
	}
	if next = d.waiting.Front(); next != nil {
		d.waiting.Remove(&next.member)
		return next
	}
	d.admitted--
	if d.admitted == 0 {
		delete(a.destinations, d.addr)
	}
	return nil
}

// answers tells when a destination last answered a Connect that was called before a given time.
// Both times ascend along the list, because an answer replaces every earlier one to a younger
// Connect: whoever would count that one counts this one too, and this one came later.
type answers []answer

type answer struct{ called, came time.Duration }

// record forgets the answers that are older than a timeout. It rounds the time of the call down,
// which keeps the list short at any rate.
func (as *answers) record(a answer, timeout time.Duration) {
	a.called = a.called.Truncate(timeout / 100)
	kept := append((*as)[:as.calledBefore(a.called)], a)
	for kept[0].came+timeout <= a.came {
		kept = kept[1:]
	}
	*as = kept
}

// last returns when a Connect that was called before t was last answered, or 0.
func (as answers) last(t time.Duration) time.Duration {
	if n := as.calledBefore(t); n > 0 {
		return as[n-1].came
	}
	return 0
}

func (as answers) calledBefore(t time.Duration) int {
	n := len(as)
	for n > 0 && as[n-1].called >= t {
		n--
	}
	return n
}
