package endpoint

import (
	"container/heap"
	"math"
	"sync"
	"time"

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
	timer   *time.Timer // calls expire

	mu           sync.Mutex
	destinations map[string]*destination
	running      deadlines
	alarm        time.Duration // when the timer fires, or never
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
	waiter          list.Node[Endpoint]
	overdue         bool // its turn came too late to start
	place           int  // in running, counted from 1; 0 if it is not there
}

func (h *handshakes) init(config Config) {
	h.limit, h.timeout = config.MaxHandshakes, min(config.ConnectTimeout, never/2)
	h.epoch, h.alarm = time.Now(), never
	h.destinations = make(map[string]*destination)
	h.timer = time.AfterFunc(time.Hour, h.expire)
	h.timer.Stop()
}

// join reports whether ep may start to connect now. If not, its step is queued
// when its turn comes.
func (h *handshakes) join(ep *Endpoint, addr string) bool {
	now := time.Since(h.epoch)
	h.mu.Lock()
	defer h.mu.Unlock()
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
	h.start(ep, now)
	return true
}

// watch times an Accept out.
func (h *handshakes) watch(ep *Endpoint) {
	now := time.Since(h.epoch)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.start(ep, now)
}

// leave undoes join or watch. For a Connect, it passes the turn on and returns the
// time since join.
func (h *handshakes) leave(ep *Endpoint, answered bool) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if ep.turn.place > 0 {
		heap.Remove(&h.running, ep.turn.place-1)
	}
	d := ep.turn.to
	ep.turn.to = nil
	if d == nil || d.waiting.Remove(&ep.turn.waiter) {
		return 0
	}
	now := time.Since(h.epoch)
	if answered {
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
	return now - ep.turn.since
}

func (h *handshakes) start(ep *Endpoint, from time.Duration) {
	ep.turn.deadline = from + h.timeout
	heap.Push(&h.running, ep)
	h.arm()
}

// arm only ever brings the alarm forward, so that most handshakes leave the timer alone.
func (h *handshakes) arm() {
	if len(h.running) > 0 && h.running[0].turn.deadline < h.alarm {
		h.alarm = h.running[0].turn.deadline
		h.timer.Reset(h.alarm - time.Since(h.epoch))
	}
}

// expire times one handshake out. The timer is armed again first, so that a device
// which is slow to disconnect delays no other timeout.
func (h *handshakes) expire() {
	var late *Endpoint
	h.mu.Lock()
	for now := time.Since(h.epoch); late == nil && len(h.running) > 0 && h.running[0].turn.deadline <= now; {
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
	h.arm()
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
	d[i].turn.place, d[j].turn.place = i+1, j+1
}

func (d *deadlines) Push(x any) {
	ep := x.(*Endpoint)
	*d = append(*d, ep)
	ep.turn.place = len(*d)
}

func (d *deadlines) Pop() any {
	last := len(*d) - 1
	ep := (*d)[last]
	(*d)[last], ep.turn.place = nil, 0
	*d = (*d)[:last]
	return ep
}
