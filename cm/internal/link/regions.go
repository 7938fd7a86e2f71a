package link

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"unsafe"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// regions knows which memory is registered, and so may be given to a device, and which parts of it
// devices have now. No other lock is taken with its own held.
type regions struct {
	mu      sync.Mutex
	spans   []span  // of the registrations that are large enough, by their starts
	longest uintptr // no span is longer
	loans   list.List[loan]
}

// span is a range of addresses. Registered memory is on the heap or mapped, and so does not move.
type span struct{ start, end uintptr }

func spanOf(b []byte) span {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return span{start, start + uintptr(len(b))}
}

func (s span) compare(other span) int {
	return cmp.Or(cmp.Compare(s.start, other.start), cmp.Compare(s.end, other.end))
}

func (s span) overlaps(other span) bool { return s.start < other.end && other.start < s.end }

// loan is the memory of one direct transfer, from before a device gets it until the device has let go of it.
type loan struct {
	member   list.Node[loan] // in regions.loans
	bytes    []byte
	key      uint32             // through which the peer has reached it, or 0
	wanted   context.Context    // ends when the memory is recalled
	recall   context.CancelFunc // ends wanted
	returned chan struct{}
}

// lend returns nil unless a registration covers b. The loan is recalled when ctx ends.
func (r *regions) lend(ctx context.Context, b []byte, key uint32) *loan {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.cover(spanOf(b)) {
		return nil
	}
	n := &loan{bytes: b, key: key, returned: make(chan struct{})}
	n.wanted, n.recall = context.WithCancel(ctx)
	r.loans.PushBack(&n.member, n)
	return n
}

// cover needs r.mu.
func (r *regions) cover(s span) bool {
	after, _ := slices.BinarySearchFunc(r.spans, span{start: s.start + 1}, span.compare)
	for i := after - 1; i >= 0 && s.end-r.spans[i].start <= r.longest; i-- {
		if r.spans[i].end >= s.end {
			return true
		}
	}
	return false
}

// takeBack ends a loan.
func (r *regions) takeBack(n *loan) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.loans.Remove(&n.member)
	n.recall()
	close(n.returned)
}

// recall returns when the loans that match have ended, for which they need their links' locks. It calls matches with r.mu.
func (r *regions) recall(matches func(*loan) bool) {
	r.mu.Lock()
	loans := slices.DeleteFunc(r.loans.Values(), func(n *loan) bool { return !matches(n) })
	r.mu.Unlock()
	for _, n := range loans {
		n.recall()
	}
	for _, n := range loans {
		<-n.returned
	}
}

func (r *regions) add(s span) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i, _ := slices.BinarySearchFunc(r.spans, s, span.compare)
	r.spans, r.longest = slices.Insert(r.spans, i, s), max(r.longest, s.end-s.start)
}

func (r *regions) remove(s span) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i, found := slices.BinarySearchFunc(r.spans, s, span.compare); found {
		r.spans = slices.Delete(r.spans, i, i+1)
	}
}

// registration is one that is large enough for a direct transfer.
type registration struct {
	cm.Registration
	regions *regions
	span    span
}

// Register implements [cm.Transport].
func (t *transport) Register(b []byte, access cm.Access) (cm.Registration, error) {
	inner, err := t.Domain.Register(b, access)
	if err != nil || len(b) < minMoved {
		return inner, err
	}
	t.regions.add(spanOf(b))
	return &registration{inner, &t.regions, spanOf(b)}, nil
}

// Close ends the key first, so that no new loan can follow the recall. A recalled transfer goes on in frames, which
// fails if it needs that key.
//
// A loan that does not use the key goes on if another registration covers it. So a completion, which has its link's
// lock, can close its transfer's Memory while other transfers have the same bytes under a Memory of their own.
func (r *registration) Close() error {
	key := r.Remote().Key
	r.regions.remove(r.span)
	err := r.Registration.Close()
	r.regions.recall(func(n *loan) bool {
		lent := spanOf(n.bytes)
		return r.span.overlaps(lent) && (key != 0 && n.key == key || !r.regions.cover(lent))
	})
	return err
}

// grant is one that is large enough for a direct transfer.
type grant struct {
	cm.Window
	regions *regions
}

// Grant implements [cm.ID].
func (c *conn) Grant(memory cm.Registration, b []byte, access cm.Access) (cm.Window, error) {
	inner, err := c.Conn.Grant(memory, b, access)
	if err != nil || len(b) < minMoved {
		return inner, err
	}
	return grant{inner, &c.t.regions}, nil
}

// Close leaves other grants' transfers in the same bytes alone.
func (g grant) Close() error {
	err, key := g.Window.Close(), g.Remote().Key
	g.regions.recall(func(n *loan) bool { return n.key == key })
	return err
}
