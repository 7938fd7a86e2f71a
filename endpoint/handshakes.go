package endpoint

import (
	"sync"
	"time"

	"github.com/wv/wv/internal/list"
)

// handshakes limits the Connects under way to each destination, and times every
// handshake out.
//
// A Connect's time runs from its call, or from its destination's last answer if
// that came while it waited. So a burst to a healthy server does not time out, while
// all Connects to a dead one fail after one timeout. Waiters need no timer: those
// ahead of them have earlier deadlines.
type handshakes struct {
	limit   int
	timeout time.Duration

	mu           sync.Mutex
	destinations map[string]*destination
	stopped      bool
}

type destination struct {
	addr     string
	running  int
	waiting  list.List[Endpoint]
	answered time.Time
}

// turn is an endpoint's part of that state.
type turn struct {
	to     *destination // nil for an Accept
	since  time.Time    // when it began to wait
	waiter list.Node[Endpoint]
	timer  *time.Timer
}

// join reports whether ep may start to connect now. If not, its step is queued
// when its turn comes.
func (h *handshakes) join(ep *Endpoint, addr string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	d := h.destinations[addr]
	if d == nil {
		d = &destination{addr: addr}
		h.destinations[addr] = d
	}
	ep.turn.to = d
	if d.running >= h.limit {
		ep.turn.since = time.Now()
		d.waiting.PushBack(&ep.turn.waiter, ep)
		return false
	}
	d.running++
	ep.turn.timer = time.AfterFunc(h.timeout, ep.timeOut)
	return true
}

// watch times an Accept out.
func (h *handshakes) watch(ep *Endpoint) {
	h.mu.Lock()
	defer h.mu.Unlock()
	ep.turn.timer = time.AfterFunc(h.timeout, ep.timeOut)
}

// leave undoes join or watch, and passes ep's turn on.
func (h *handshakes) leave(ep *Endpoint, answered bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if ep.turn.timer != nil {
		ep.turn.timer.Stop()
	}
	d := ep.turn.to
	ep.turn.to, ep.turn.timer = nil, nil
	if d == nil || d.waiting.Remove(&ep.turn.waiter) {
		return
	}
	next := d.waiting.Front()
	if next == nil || h.stopped {
		if d.running--; d.running == 0 {
			delete(h.destinations, d.addr)
		}
		return
	}
	d.waiting.Remove(&next.turn.waiter)
	now := time.Now()
	if answered {
		d.answered = now
	}
	left := h.timeout - min(now.Sub(next.turn.since), now.Sub(d.answered))
	next.turn.timer = time.AfterFunc(left, next.timeOut)
	if left > 0 {
		next.work.Insert(&next.step)
	}
}

// stop keeps waiters from starting while the provider frees them all.
func (h *handshakes) stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stopped = true
}
