package soft

import (
	"errors"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// Pools gives a [cm.Transport] its NewRecvPool.
type Pools struct{}

// NewRecvPool implements [cm.Transport].
func (Pools) NewRecvPool(buffers []byte, size int, _ cm.Registration) (cm.RecvPool, error) {
	count := len(buffers) / size
	p := &pool{buffers: buffers, size: size, count: count, free: make([]int32, count), holders: make([]holder, count)}
	for i := range p.free {
		p.free[i] = int32(count - 1 - i)
	}
	return p, nil
}

// QPOwner is an id through which pools and windows reach its queue pair.
type QPOwner interface {
	// WithQP calls f with the lock held, and then does what a new receive calls for.
	WithQP(f func(*QP))
}

// pool is a shared receive queue. A queue pair draws a slot when a message comes for it.
//
// Where messages can wait, it is fair. A member that holds as many slots as are free gets no
// more. One whose message has only begun gets a slot only while most are free, since its
// peer may never send the rest. But once no more of it can be held, it counts as a whole one.
//
// A message that waits is in memory already. In two cases it moves on in memory of its own, under
// a spare slot number, because the slots may never come back. One is that its member holds none,
// while fewer members hold any than there are buffers. The other is that its connection is ending,
// since an application may release only when it hears of the end. That memory stays in the peer's
// account until the message is released.
type pool struct {
	buffers     []byte
	size, count int
	serving     sync.WaitGroup // for slots that came back under a connection's lock

	mu      sync.Mutex // no other lock is taken with it held
	free    []int32    // newest last, so that traffic stays on warm pages
	spare   []int32    // the unused numbers from count up
	holders []holder   // by slot
	holding int        // how many members hold a slot
	waiting waiters
	closed  bool
}

// spareCost is the memory that a spare slot takes besides its message.
const spareCost = 128

// holder is who has a slot, and what that costs if it is a spare one.
type holder struct {
	*member
	cost    int
	account *cm.Account
}

// member is one queue pair's use of a pool.
type member struct {
	pool     *pool
	owner    QPOwner
	receiver cm.Receiver

	// Guarded by the owner's lock.
	op      cm.Op // the receive for slot
	slot    int
	ending  bool
	insists bool // its unfinished message waits for a slot

	// Guarded by pool.mu.
	holds  int
	waiter list.Node[member]
}

// waiters are the members that have a whole message and wait for a slot.
type waiters struct {
	byHolds []list.List[member]
	least   int // no list before this one has a member
	len     int
}

func (w *waiters) add(m *member) {
	for len(w.byHolds) <= m.holds {
		w.byHolds = append(w.byHolds, list.List[member]{})
	}
	if w.len == 0 || m.holds < w.least {
		w.least = m.holds
	}
	w.byHolds[m.holds].PushBack(&m.waiter, m)
	w.len++
}

// remove reports whether m was waiting.
func (w *waiters) remove(m *member) bool {
	if !m.waiter.Linked() {
		return false
	}
	w.byHolds[m.holds].Remove(&m.waiter)
	w.len--
	return true
}

// first returns the member that has waited longest among those that hold least, or nil if none
// holds fewer slots than limit.
func (w *waiters) first(limit int) *member {
	for ; w.len > 0 && w.least < limit; w.least++ {
		if m := w.byHolds[w.least].Front(); m != nil {
			return m
		}
	}
	return nil
}

// Attach is [cm.ID.RecvFrom] for the owner's queue pair.
func Attach(owner QPOwner, from cm.RecvPool, receiver cm.Receiver) error {
	p, ok := from.(*pool)
	if !ok {
		return errors.New("the pool is not of the id's transport")
	}
	m := &member{pool: p, owner: owner, receiver: receiver}
	m.op = cm.Op{Kind: cm.OpRecv, Done: m}
	owner.WithQP(func(q *QP) { q.member = m })
	return nil
}

func (p *pool) Post(slot int) {
	p.mu.Lock()
	p.takeBack(slot)
	p.serve()
}

func (p *pool) Close() error {
	p.mu.Lock()
	p.closed = true
	for i, h := range p.holders { // No slot is posted again, so this is the last chance to count its memory out.
		h.account.Hold(-h.cost)
		p.holders[i].cost = 0
	}
	p.mu.Unlock()
	p.serving.Wait()
	return nil
}

// The pool's methods below need p.mu.

// share returns the number of slots below which a member with a whole message gets another.
func (p *pool) share() int {
	if len(p.free) == 0 && p.holding < p.count {
		return 1
	}
	return len(p.free)
}

// lend gives m a slot, which is a spare one if it has a cost.
func (p *pool) lend(m *member, cost int, account *cm.Account) {
	from := &p.free
	if cost > 0 {
		from = &p.spare
	}
	if last := len(*from) - 1; last >= 0 {
		m.slot, *from = int((*from)[last]), (*from)[:last]
	} else {
		m.slot, p.holders = len(p.holders), append(p.holders, holder{})
	}
	p.waiting.remove(m)
	p.holders[m.slot] = holder{m, cost, account}
	account.Hold(cost)
	m.holds++
	if m.holds == 1 {
		p.holding++
	}
}

func (p *pool) takeBack(slot int) {
	m := p.holders[slot].member
	p.holders[slot].account.Hold(-p.holders[slot].cost)
	p.holders[slot] = holder{}
	if slot < p.count {
		p.free = append(p.free, int32(slot))
	} else {
		p.spare = append(p.spare, int32(slot))
	}
	waited := p.waiting.remove(m)
	m.holds--
	if m.holds == 0 {
		p.holding--
	}
	if waited {
		p.waiting.add(m)
	}
}

// serve lets waiting members draw, and releases p.mu.
func (p *pool) serve() {
	for m := p.waiting.first(p.share()); m != nil && !p.closed; m = p.waiting.first(p.share()) {
		p.waiting.remove(m)
		p.mu.Unlock()
		m.owner.WithQP((*QP).refill)
		p.mu.Lock()
	}
	p.mu.Unlock()
}

// refill moves early messages to the pool, as far as that has slots for them.
func (q *QP) refill() {
	for more := q.member != nil && q.traffic != nil; more && q.waitsForSlot(); {
		more = q.draw(true)
	}
}

func (q *QP) waitsForSlot() bool {
	return q.early.messages.Len() > 0 || q.member.insists && !q.member.ending && !q.closed
}

// draw posts a receive from the pool, and reports whether it could. whole says that the rest of
// the message is at hand. If a whole early message gets no slot, the pool calls refill when it can.
func (q *QP) draw(whole bool) bool {
	m, p, early := q.member, q.member.pool, q.waitsForSlot()
	p.mu.Lock()
	free := len(p.free)
	fair := m.holds < free && (whole || early || free > max(p.count/2, 1))
	fromBuffers := fair || !q.Early && free > 0
	spare := early && (m.ending || m.holds < p.share())
	if p.closed || !fromBuffers && !spare {
		if early && !m.waiter.Linked() {
			p.waiting.add(m)
		}
		p.mu.Unlock()
		return false
	}
	if fromBuffers {
		p.lend(m, 0, nil)
		p.mu.Unlock()
		m.op.Buf = p.buffers[m.slot*p.size:][:p.size]
	} else {
		n := p.size
		if q.early.messages.Len() > 0 {
			n = q.early.messages.At(0).n
		}
		p.lend(m, n+spareCost, q.Account)
		p.mu.Unlock()
		m.op.Buf = make([]byte, n)
	}
	m.insists = false
	q.recvs.Push(&m.op)
	q.receiveEarly()
	return true
}

// stopWaiting does nothing if m is nil.
func (m *member) stopWaiting() {
	if m != nil {
		m.pool.mu.Lock()
		defer m.pool.mu.Unlock()
		m.pool.waiting.remove(m)
	}
}

// Complete implements [cm.Completer] for the receive that m has drawn.
func (m *member) Complete(n int, err error) {
	buf := m.op.Buf
	m.op.Buf = nil
	if err == nil {
		m.receiver.Received(m.slot, buf[:n], m.op.Info)
		return
	}
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.takeBack(m.slot)
	if !p.closed && p.waiting.len > 0 {
		p.serving.Go(func() {
			p.mu.Lock()
			p.serve()
		})
	}
}
