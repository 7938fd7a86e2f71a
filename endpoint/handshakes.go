package endpoint

import (
	"container/heap"
	"math"
	"sync"
	"time"

	"github.com/wv/wv/internal/alarm"
	"github.com/wv/wv/internal/list"
)

// handshakes limits the Connects under way to each destination, and times every
// handshake out.
//
// A Connect's time runs from its call, or from when its destination last answered one
// that was not much younger. So a burst to a slow but steady server does not time out,
// while all Connects to a dead one fail after one timeout, and so does one that a busy
// server ignores. Waiters need no deadline: those ahead of them have earlier ones.
type handshakes struct {
	limit   int
	timeout time.Duration
	epoch   time.Time   // times are offsets from it, which are cheaper to read
	timer   alarm.Alarm // calls expire

	mu           sync.Mutex
	destinations map[string]*destination
	// Most handshakes start at their call and end in time. Their deadlines are in order as they
	// come, which spares them the heap.
	prompt  list.List[Endpoint]
	running deadlines     // the others
	alarm   time.Duration // when the timer fires, or never
	// The successes are counted here, where they hold the lock anyway.
	connects, accepts int64
	latency           Histogram
}

const never = time.Duration(math.MaxInt64)

type destination struct {
	addr    string
	running int
	waiting list.List[Endpoint]
	// answers are the recent ones that no later answer to an older Connect outdates.
	// Both of their times ascend.
	answers []answer
}

type answer struct{ called, came time.Duration }

// record rounds the time of the call down, which keeps the list short at any rate.
func (d *destination) record(a answer, timeout time.Duration) {
	a.called = a.called.Truncate(timeout / 100)
	d.answers = append(d.answers[:d.calledBefore(a.called)], a)
	for d.answers[0].came+timeout <= a.came {
		d.answers = d.answers[1:]
	}
}

// lastAnswer returns when a Connect that was called before t was last answered, or 0.
func (d *destination) lastAnswer(t time.Duration) time.Duration {
	if n := d.calledBefore(t); n > 0 {
		return d.answers[n-1].came
	}
	return 0
}

func (d *destination) calledBefore(t time.Duration) int {
	n := len(d.answers)
	for n > 0 && d.answers[n-1].called >= t {
		n--
	}
	return n
}

// turn is an endpoint's part of that state.
type turn struct {
	to              *destination // nil for an Accept
	since, deadline time.Duration
	waiter          list.Node[Endpoint] // in prompt, or in its destination's waiting
	prompt          bool
	overdue         bool  // its turn came too late to start
	place           int32 // in running, counted from 1; 0 if it is not there
}

func (h *handshakes) init(config Config) {
	h.limit, h.timeout = config.MaxHandshakes, min(config.ConnectTimeout, never/2)
	h.epoch, h.alarm = time.Now(), never
	h.destinations = make(map[string]*destination)
	h.timer.Ring = h.expire
}

// join reports whether ep may start to connect now. If not, its step is queued
// when its turn comes.
func (h *handshakes) join(ep *Endpoint, addr string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Since(h.epoch)
	d := h.destinations[addr]
	if d == nil {
		d = &destination{addr: addr}
		h.destinations[addr] = d
	}
	ep.turn.to, ep.turn.since = d, now
	if d.running >= h.limit {
		d.waiting.PushBack(&ep.turn.waiter, ep)
		return false
	}
	d.running++
	h.startNow(ep, now)
	return true
}

// watch times an Accept out.
func (h *handshakes) watch(ep *Endpoint) {
	h.mu.Lock()
	defer h.mu.Unlock()
	ep.turn.since = time.Since(h.epoch)
	h.startNow(ep, ep.turn.since)
}

// leave undoes join or watch, given the handshake's result. A Connect passes its turn on.
func (h *handshakes) leave(ep *Endpoint, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stop(ep)
	d := ep.turn.to
	ep.turn.to = nil
	if d == nil {
		if err == nil {
			h.accepts++
		}
		return
	}
	if waited := d.waiting.Remove(&ep.turn.waiter); waited {
		return
	}
	now := time.Since(h.epoch)
	if err == nil {
		h.connects++
		h.latency.add(now - ep.turn.since)
	}
	if answered(err) {
		d.record(answer{ep.turn.since, now}, h.timeout)
	}
	if next := d.waiting.Front(); next != nil {
		d.waiting.Remove(&next.turn.waiter)
		h.start(next, max(next.turn.since, d.lastAnswer(never)))
		if next.turn.deadline > now {
			next.work.Insert(&next.step)
		} else {
			next.turn.overdue = true
		}
	} else if d.running--; d.running == 0 {
		delete(h.destinations, d.addr)
	}
}

func (h *handshakes) startNow(ep *Endpoint, now time.Duration) {
	ep.turn.deadline, ep.turn.prompt = now+h.timeout, true
	h.prompt.PushBack(&ep.turn.waiter, ep)
	h.arm(ep)
}

func (h *handshakes) start(ep *Endpoint, from time.Duration) {
	ep.turn.deadline = from + h.timeout
	heap.Push(&h.running, ep)
	h.arm(ep)
}

// stop undoes startNow or start, if either was called.
func (h *handshakes) stop(ep *Endpoint) {
	if ep.turn.prompt {
		ep.turn.prompt = false
		h.prompt.Remove(&ep.turn.waiter)
	} else if ep.turn.place > 0 {
		heap.Remove(&h.running, int(ep.turn.place-1))
	}
}

// arm only ever brings the alarm forward, so that most handshakes leave the timer alone.
func (h *handshakes) arm(ep *Endpoint) {
	if ep != nil && ep.turn.deadline < h.alarm {
		h.alarm = ep.turn.deadline
		h.timer.Set(h.alarm - time.Since(h.epoch))
	}
}

// expire times one handshake out. The timer is armed again first, so that a device
// which is slow to disconnect delays no other timeout.
func (h *handshakes) expire() {
	var late *Endpoint
	h.mu.Lock()
	now := time.Since(h.epoch)
	for ep := h.prompt.Front(); ep != nil && ep.turn.deadline <= now; ep = h.prompt.Front() {
		h.stop(ep)
		heap.Push(&h.running, ep)
	}
	for late == nil && len(h.running) > 0 && h.running[0].turn.deadline <= now {
		t := &h.running[0].turn
		if t.to != nil && !t.overdue {
			// A Connect that was called a little later may have overtaken this one.
			t.deadline = max(t.deadline, t.to.lastAnswer(t.since+h.timeout/10)+h.timeout)
		}
		if t.deadline > now {
			heap.Fix(&h.running, 0)
		} else {
			late = heap.Pop(&h.running).(*Endpoint)
		}
	}
	h.alarm = never
	h.arm(h.prompt.Front())
	if len(h.running) > 0 {
		h.arm(h.running[0])
	}
	h.mu.Unlock()
	if late != nil {
		late.timeOut()
	}
}

// deadlines is a [heap.Interface] with the earliest deadline first.
type deadlines []*Endpoint

func (d deadlines) Len() int           { return len(d) }
func (d deadlines) Less(i, j int) bool { return d[i].turn.deadline < d[j].turn.deadline }

func (d deadlines) Swap(i, j int) {
	d[i], d[j] = d[j], d[i]
	d[i].turn.place, d[j].turn.place = int32(i+1), int32(j+1)
}

func (d *deadlines) Push(x any) {
	ep := x.(*Endpoint)
	*d = append(*d, ep)
	ep.turn.place = int32(len(*d))
}

func (d *deadlines) Pop() any {
	last := len(*d) - 1
	ep := (*d)[last]
	(*d)[last], ep.turn.place = nil, 0
	*d = (*d)[:last]
	return ep
}
