package cmtest

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// pool is a receive pool of the server, and what its receivers have been told.
type pool struct {
	suite    *suite
	inner    cm.RecvPool
	listener *listener
	buffers  []byte
	size     int
	count    int
	held     []atomic.Bool // by slot
	members  []*member
	close    func() // ends the members' connections first
}

// member is an id of a pool, and the Receiver that holds it to the contract.
type member struct {
	*end
	pool     *pool
	arrivals chan arrival
}

type arrival struct {
	slot    int
	message []byte
	info    cm.MessageInfo
}

// maxSpare is the most messages that a test has beyond the pool's buffers.
const maxSpare = 8

func (s *suite) newPool(count, size int) *pool {
	p := &pool{suite: s, listener: s.listen(), buffers: make([]byte, count*size), size: size, count: count, held: make([]atomic.Bool, count+maxSpare)}
	memory, err := s.server.Register(p.buffers, cm.Local)
	require.NoError(s, err)
	s.server.releases = append(s.server.releases, func() { assert.NoError(s, memory.Close()) })
	p.inner, err = s.server.NewRecvPool(p.buffers, size, memory)
	require.NoError(s, err)
	p.close = sync.OnceFunc(func() {
		for _, m := range p.members {
			if !m.isDestroyed() {
				m.disconnect()
			}
		}
		assert.NoError(s, p.inner.Close())
	})
	s.Cleanup(p.close)
	return p
}

func (e *end) isDestroyed() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.destroyed
}

func (p *pool) attach(e *end) *member {
	m := &member{end: e, pool: p, arrivals: make(chan arrival, len(p.held))}
	require.NoError(p.suite, e.id.RecvFrom(p.inner, m))
	p.members = append(p.members, m)
	return m
}

// connect returns a connection whose passive side is a member.
func (p *pool) connect() (*end, *member) {
	s := p.suite
	s.Helper()
	active := s.client.newID()
	passive, dialed := p.listener.call(active, nil)
	m := p.attach(passive)
	require.NoError(s, passive.accept(nil))
	require.NoError(s, dialed())
	return active, m
}

// Received implements [cm.Receiver].
func (m *member) Received(slot int, message []byte, info cm.MessageInfo) {
	p, n := m.pool, len(message)
	m.sinkCall(cm.OpRecv, func() {
		switch {
		case slot < 0 || slot >= len(p.held) || n > p.size:
			p.suite.breach("a message of %d bytes in slot %d", n, slot)
		case slot < p.count && n > 0 && &message[0] != &p.buffers[slot*p.size]:
			p.suite.breach("a message outside its slot %d", slot)
		case p.held[slot].Swap(true):
			p.suite.breach("slot %d was used again before its Post", slot)
		case !m.connected:
			p.suite.breach("a message before EventEstablished")
		case m.disconnected || m.last == cm.EventEnded:
			p.suite.breach("a message after the end")
		default:
			m.arrivals <- arrival{slot, message, info} // has room for every slot
		}
	})
}

// arrive waits for the next message, which must be want.
func (m *member) arrive(want []byte) arrival {
	s := m.pool.suite
	s.Helper()
	a, err := receive(s, m.arrivals, "a message from the pool")
	require.NoError(s, err)
	s.same(want, a.message, "message")
	return a
}

// expect is like arrive, and returns the slot.
func (m *member) expect(want []byte) (slot int) {
	m.pool.suite.Helper()
	return m.arrive(want).slot
}

// expectSend posts send on m's peer, and checks that m is told what it has done.
func (m *member) expectSend(peer *end, send *transfer) {
	m.pool.suite.Helper()
	peer.postAll(send)
	a := m.arrive(send.Buf)
	require.Equal(m.pool.suite, send.Info, a.info)
	m.pool.post(a.slot)
}

func (p *pool) post(slot int) {
	p.held[slot].Store(false)
	p.inner.Post(slot)
}

// checkFree takes every slot. Each goes to an id of its own, as a pool may limit an id's share.
func (p *pool) checkFree() {
	p.suite.Helper()
	for i := range p.count {
		a, m := p.connect()
		a.send(pattern(8, i)).succeed()
		require.Less(p.suite, m.expect(pattern(8, i)), p.count, "the pool has lost a buffer")
	}
}

func testPools(s *suite) {
	if !s.limits.RecvPools {
		s.Skip("no receive pools")
	}
	s.run("shared", testPoolIsShared)
	s.run("active side", testPoolOnTheActiveSide)
	s.run("empty", testEmptyPool)
	s.run("too long", testPoolMessageTooLong)
	s.run("ends", testPoolOutlivesItsMembers)
	s.run("Close", testPoolClose)
}

func testPoolIsShared(s *suite) {
	const ids = 3
	sizes := []int{s.size(70_001), 0, 1, 4097}
	p := s.newPool(ids*len(sizes), sizes[0])
	var senders []*end
	for range ids {
		a, _ := p.connect()
		senders = append(senders, a)
	}
	for round := range 3 {
		for i, size := range sizes {
			for j, a := range senders {
				a.send(pattern(size, round*100+i*ids+j)).succeed()
			}
		}
		for i, size := range sizes {
			for j, m := range p.members {
				p.post(m.expect(pattern(size, round*100+i*ids+j)))
			}
		}
	}
	p.members[0].tell(senders[0])
}

func testPoolOnTheActiveSide(s *suite) {
	p := s.newPool(2, 8)
	l, err := s.client.listen(s.anyPort())
	require.NoError(s, err)
	m := p.attach(s.server.newID())
	passive := l.connect(m.end)
	m.tell(passive)
	passive.send([]byte("reply")).succeed()
	m.expect([]byte("reply"))
}

func testEmptyPool(s *suite) {
	p := s.newPool(1, 8)
	a, m := p.connect()
	a.send(pattern(8, 0)).succeed()
	slot := m.expect(pattern(8, 0))
	if s.limits.SendAwaitsReceive {
		out := a.send(pattern(8, 1))
		s.same(pattern(8, 0), p.buffers, "a slot that is held")
		p.post(slot)
		m.expect(pattern(8, 1))
		out.succeed()
		return
	}
	if !s.limits.EarlyMessages {
		s.faulted(errors.Join(a.send(pattern(8, 1)).wait(), a.ended(), m.ended()), cm.ErrNoReceive)
		s.same(pattern(8, 0), p.buffers, "a slot that is held")
		return
	}
	const held = 3
	for i := range held {
		a.send(pattern(8, i+1)).succeed()
	}
	a.destroy()
	event, err := m.next(cm.EventEnded)
	require.NoError(s, errors.Join(err, event.Err))
	require.Zero(s, event.Held)
	for i := range held {
		p.post(m.expect(pattern(8, i+1)))
	}
	s.same(pattern(8, 0), p.buffers, "a slot that is held")
}

func testPoolMessageTooLong(s *suite) {
	for _, size := range []int{8, s.size(100_001) - 1} {
		p := s.newPool(2, size)
		for range 3 { // more failures than the pool has slots
			a, m := p.connect()
			m.expectSend(a, a.prepare(cm.OpSend, pattern(size, 1), cm.Remote{}))
			a.send(pattern(size+1, 2))
			require.ErrorIs(s, m.ended(), cm.ErrTooLong)
			_ = a.ended() // a NIC may not say why
			require.Empty(s, m.arrivals)
		}
		p.checkFree()
	}
}

// Each connection ends while a long message may be on its way into a slot.
func testPoolOutlivesItsMembers(s *suite) {
	message := pattern(s.size(1<<20), 1)
	p := s.newPool(3, len(message))
	for i := range 6 {
		a, m := p.connect()
		a.send(message)
		if i%2 == 0 {
			a.disconnect()
			_ = m.ended()
		}
		together(a.destroy, m.destroy)
		if len(m.arrivals) > 0 {
			p.post(m.expect(message))
		}
	}
	p.checkFree()
}

func testPoolClose(s *suite) {
	message := pattern(s.size(256<<10), 1)
	p := s.newPool(8, len(message))
	a, m := p.connect()
	for range s.depth(4) {
		a.send(message)
	}
	m.expect(message)
	p.close()
	clear(p.buffers)
	_ = a.ended()
	together(a.destroy, m.destroy)
	s.same(make([]byte, len(p.buffers)), p.buffers, "the buffers after Close")
}
