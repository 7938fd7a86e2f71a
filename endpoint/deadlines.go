package endpoint

import (
	"container/heap"
	"math"
	"time"

	"github.com/wv/wv/internal/alarm"
	"github.com/wv/wv/internal/list"
)

const never = time.Duration(math.MaxInt64)

// deadlines has one alarm for all of a provider's handshakes. It is guarded by handshakes.mu.
type deadlines struct {
	now   func() time.Duration
	alarm alarm.Alarm
	next  time.Duration // when the alarm rings, or never

	// Most handshakes start at their call and end in time. Their deadlines are in order as they
	// come, which spares them the heap.
	inOrder list.List[handshake]
	others  deadlineHeap
}

// addLatest is add for a deadline that no other is later than.
func (d *deadlines) addLatest(h *handshake, deadline time.Duration) {
	h.deadline, h.inOrder = deadline, true
	d.inOrder.PushBack(&h.member, h)
	d.ringBy(h)
}

func (d *deadlines) add(h *handshake, deadline time.Duration) {
	h.deadline = deadline
	heap.Push(&d.others, h)
	d.ringBy(h)
}

// remove does nothing if h has no deadline.
func (d *deadlines) remove(h *handshake) {
	if h.inOrder {
		h.inOrder = false
		d.inOrder.Remove(&h.member)
	} else if h.heapIndex > 0 {
		heap.Remove(&d.others, int(h.heapIndex-1))
	}
}

// ringBy only ever brings the alarm forward, so that most handshakes leave it alone. h may be nil.
func (d *deadlines) ringBy(h *handshake) {
	if h != nil && h.deadline < d.next {
		d.next = h.deadline
		d.alarm.Set(d.next - d.now())
	}
}

// takeExpired follows the alarm. It removes and returns one handshake whose time is up even after
// extend has had its say, or nil, and sets the alarm for the rest.
func (d *deadlines) takeExpired(extend func(*handshake) time.Duration) (expired *handshake) {
	now := d.now()
	for h := d.inOrder.Front(); h != nil && h.deadline <= now; h = d.inOrder.Front() {
		d.remove(h)
		heap.Push(&d.others, h)
	}
	for expired == nil && len(d.others) > 0 && d.others[0].deadline <= now {
		h := d.others[0]
		h.deadline = extend(h)
		if h.deadline > now {
			heap.Fix(&d.others, 0)
		} else {
			expired = h
			d.remove(h)
		}
	}
	d.next = never
	d.ringBy(d.inOrder.Front())
	if len(d.others) > 0 {
		d.ringBy(d.others[0])
	}
	return expired
}

// deadlineHeap is a [heap.Interface] with the earliest deadline first.
type deadlineHeap []*handshake

func (d deadlineHeap) Len() int           { return len(d) }
func (d deadlineHeap) Less(i, j int) bool { return d[i].deadline < d[j].deadline }

func (d deadlineHeap) Swap(i, j int) {
	d[i], d[j] = d[j], d[i]
	d[i].heapIndex, d[j].heapIndex = int32(i+1), int32(j+1)
}

func (d *deadlineHeap) Push(x any) {
	h := x.(*handshake)
	*d = append(*d, h)
	h.heapIndex = int32(len(*d))
}

func (d *deadlineHeap) Pop() any {
	last := len(*d) - 1
	h := (*d)[last]
	(*d)[last], h.heapIndex = nil, 0
	*d = (*d)[:last]
	return h
}
