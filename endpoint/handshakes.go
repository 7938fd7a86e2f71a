package endpoint

import (
	"errors"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// handshakes is a provider's pending Connects and Accepts. It has one lock for their admission,
// their deadlines and their figures, so that each takes that lock twice in all.
//
// A Connect's time runs from its call, or from when its destination last answered one that was not
// much younger. So a burst to a slow but steady server does not time out, while all Connects to a
// dead one fail after one timeout, and so does one that a busy server ignores. A Connect that waits
// for admission needs no deadline, since those ahead of it have earlier ones.
type handshakes struct {
	timeout time.Duration

	mu        sync.Mutex
	admission admission
	deadlines deadlines
	totals    handshakeTotals
}

// place is one handshake's part of that state.
type place struct {
	to               *destination // nil for an Accept
	called, deadline time.Duration
	member           list.Node[handshake] // of its destination's waiting, or of deadlines.inOrder
	inOrder          bool
	overdue          bool  // it was admitted too late to start
	heapIndex        int32 // counted from 1; 0 if it is not in deadlines.others
}

func (hs *handshakes) init(config Config, now func() time.Duration) {
	hs.timeout = min(config.ConnectTimeout, never/2)
	hs.admission = admission{limit: config.MaxHandshakes, destinations: make(map[string]*destination)}
	hs.deadlines.now, hs.deadlines.next, hs.deadlines.alarm.Ring = now, never, hs.expire
}

// join reports whether a Connect may start now. If not, its step is queued when it is admitted.
func (hs *handshakes) join(h *handshake, addr string) (admitted bool) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h.called = hs.deadlines.now()
	admitted = hs.admission.join(h, addr)
	if admitted {
		hs.deadlines.addLatest(h, h.called+hs.timeout)
	}
	return admitted
}

// watch times an Accept out.
func (hs *handshakes) watch(h *handshake) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h.called = hs.deadlines.now()
	hs.deadlines.addLatest(h, h.called+hs.timeout)
}

// leave undoes join or watch, given the handshake's result. A Connect lets the next one start.
func (hs *handshakes) leave(h *handshake, err error) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.deadlines.remove(h)
	if h.to == nil {
		hs.totals.countAccept(err)
		return
	}
	now := hs.deadlines.now()
	hs.totals.countConnect(err, now-h.called)
	if answered(err) {
		h.to.answers.record(answer{h.called, now}, hs.timeout)
	}
	next := hs.admission.leave(h)
	if next == nil {
		return
	}
	hs.deadlines.add(next, max(next.called, next.to.answers.last(never))+hs.timeout)
	next.overdue = next.deadline <= now
	if !next.overdue {
		next.owner.Insert(&next.step)
	}
}

// answered reports whether a Connect's result came from its destination.
func answered(err error) bool {
	return err == nil || isReject(err) || errors.Is(err, cm.ErrRefused)
}

// expire times one handshake out. The alarm is set again first, so that a device which is slow
// to disconnect delays no other timeout.
func (hs *handshakes) expire() {
	var late *Endpoint
	hs.mu.Lock()
	if h := hs.deadlines.takeExpired(hs.extendedDeadline); h != nil {
		late = h.ep
	}
	hs.mu.Unlock()
	if late != nil {
		late.timeOut()
	}
}

// extendedDeadline also counts the answers to Connects that were called a little later than h,
// since those may have overtaken it.
func (hs *handshakes) extendedDeadline(h *handshake) time.Duration {
	if h.to == nil || h.overdue {
		return h.deadline
	}
	return max(h.deadline, h.to.answers.last(h.called+hs.timeout/10)+hs.timeout)
}
