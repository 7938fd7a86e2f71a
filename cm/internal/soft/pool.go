package soft

import (
	"errors"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// Pools gives a transport the method of [cm.Pooler].
type Pools struct{}

// NewRecvPool implements [cm.Pooler].
func (Pools) NewRecvPool(buffers []byte, size int, _ cm.Registration) (cm.RecvPool, error) {
	count := len(buffers) / size
	p := &pool{buffers: buffers, size: size, free: make([]int32, count), holders: make([]*member, count)}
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
// peer may never send the rest.
type pool struct {
	buffers []byte
	size    int
	serving sync.WaitGroup // for slots that came back under a connection's lock

	mu      sync.Mutex // no other lock is taken with it held
	free    []int32    // newest last, so that traffic stays on warm pages
	holders []*member  // by slot
	closed  bool
	// The members that have a whole message and wait for a slot, by whether they hold any.
	empty, holding list.List[member]
}

// member is one queue pair's use of a pool.
type member struct {
	pool     *pool
	owner    QPOwner
	receiver cm.Receiver
	op       cm.Op // the receive for slot; guarded by the owner's lock
	slot     int

	holds  int // guarded by pool.mu
	waiter list.Node[member]
}

func (p *pool) Attach(id cm.ID, receiver cm.Receiver) error {
	owner, ok := id.(QPOwner)
	if !ok {
		return errors.New("the id is not of the pool's transport")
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

// takeBack needs p.mu.
func (p *pool) takeBack(slot int) {
	m := p.holders[slot]
	p.holders[slot] = nil
	p.free = append(p.free, int32(slot))
	m.holds--
	if m.holds == 0 && m.waiter.Linked() {
		p.holding.Remove(&m.waiter)
		p.empty.PushBack(&m.waiter, m)
	}
}

// serve lets waiting members draw. It needs p.mu, and releases it.
func (p *pool) serve() {
	for m := p.nextServed(); m != nil; m = p.nextServed() {
		p.mu.Unlock()
		m.owner.WithQP((*QP).refill)
		p.mu.Lock()
	}
	p.mu.Unlock()
}

// nextServed takes a member that may draw off its list. It needs p.mu.
func (p *pool) nextServed() *member {
	if p.closed || len(p.free) == 0 {
		return nil
	}
	if m := p.empty.Front(); m != nil {
		p.empty.Remove(&m.waiter)
		return m
	}
	for left := p.holding.Len(); left > 0 && len(p.free) > 1; left-- {
		m := p.holding.Front()
		p.holding.Remove(&m.waiter)
		if m.holds < len(p.free) {
			return m
		}
		p.holding.PushBack(&m.waiter, m)
	}
	return nil
}

func (p *pool) Close() error {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.serving.Wait()
	return nil
}

// refill moves held messages to the pool, as far as that has slots for them.
func (q *QP) refill() {
	for more := q.member != nil && q.traffic != nil; more && q.early.messages.Len() > 0; {
		more = q.draw(true)
	}
}

// draw posts a receive from the pool, and reports whether it could. If not, and a whole
// message is held, the pool calls refill when it can.
func (q *QP) draw(whole bool) bool {
	m, p := q.member, q.member.pool
	p.mu.Lock()
	free := len(p.free)
	fair := m.holds < free && (whole || free > max(len(p.holders)/2, 1))
	if p.closed || free == 0 || q.Early && !fair {
		if q.early.messages.Len() > 0 && !m.waiter.Linked() {
			m.list().PushBack(&m.waiter, m)
		}
		p.mu.Unlock()
		return false
	}
	if m.waiter.Linked() {
		m.list().Remove(&m.waiter)
	}
	m.slot, p.free = int(p.free[free-1]), p.free[:free-1]
	p.holders[m.slot] = m
	m.holds++
	p.mu.Unlock()

	m.op.Buf = p.buffers[m.slot*p.size:][:p.size]
	q.recvs.Push(&m.op)
	q.receiveEarly()
	return true
}

// list returns where m waits, if it does. It needs pool.mu.
func (m *member) list() *list.List[member] {
	if m.holds == 0 {
		return &m.pool.empty
	}
	return &m.pool.holding
}

// stopWaiting does nothing if m is nil.
func (m *member) stopWaiting() {
	if m != nil {
		m.pool.mu.Lock()
		defer m.pool.mu.Unlock()
		if m.waiter.Linked() {
			m.list().Remove(&m.waiter)
		}
	}
}

// Complete implements [cm.Completer] for the receive that m has drawn.
func (m *member) Complete(n int, err error) {
	if err == nil {
		m.receiver.Received(m.slot, n, m.op.Info)
		return
	}
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.takeBack(m.slot)
	if !p.closed && p.empty.Len()+p.holding.Len() > 0 {
		p.serving.Go(func() {
			p.mu.Lock()
			p.serve()
		})
	}
}
