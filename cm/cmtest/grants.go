package cmtest

import (
	"bytes"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// grant registers memory, and opens memory[low:high] to e's peer. Before the key is used, a message
// or private data must go from e to the peer, as the key itself would.
func (e *end) grant(memory []byte, low, high int, access cm.Access) cm.Window {
	registration, err := e.device.Register(memory, cm.Local)
	require.NoError(e.suite, err)
	e.device.releases = append(e.device.releases, func() {
		e.destroy() // which ends the window
		assert.NoError(e.suite, registration.Close())
	})
	window, err := e.id.Grant(registration, memory[low:high], access)
	require.NoError(e.suite, err)
	return window
}

// invalidation returns a Send, not yet posted, that ends the peer's window.
func (e *end) invalidation(w cm.Window, message []byte) *transfer {
	if !e.suite.limits.SendInvalidate {
		e.suite.Skip("no Send with Invalidate")
	}
	t := e.prepare(cm.OpSend, message, cm.Remote{})
	t.Info = cm.MessageInfo{Invalidated: true, Key: w.Remote().Key}
	return t
}

// rights returns what each kind of transfer needs of the peer's memory.
func (s *suite) rights() map[cm.OpKind]cm.Access {
	rights := map[cm.OpKind]cm.Access{cm.OpRead: cm.RemoteRead, cm.OpWrite: cm.RemoteWrite}
	if s.limits.Atomics {
		rights[cm.OpFetchAdd] = cm.RemoteAtomic
	}
	return rights
}

func testGrants(s *suite) {
	if !s.limits.Grants {
		s.Skip("no grants")
	}
	s.run("range", func(s *suite) { s.eachSide(testGrantOpensItsRange) })
	s.run("before the handshake", testGrantBeforeTheHandshake)
	s.run("faults", testGrantFaults)
	s.run("under Writes", testGrantEndsUnderWrites)
	s.run("invalidation", func(s *suite) { s.eachSide(testInvalidation) })
	s.run("invalidation behind Reads", testInvalidationWaitsForReads)
	s.run("early invalidation", testEarlyInvalidation)
	s.run("invalidation into a pool", testInvalidationIntoAPool)
}

func testGrantOpensItsRange(s *suite, a, b *end) {
	memory := pattern(300_000, 1)
	want := bytes.Clone(memory)
	for _, r := range []struct{ low, high int }{{0, 1}, {4001, 4001 + s.size(200_001)}, {299_000, 300_000}} {
		remote, data := b.grant(memory, r.low, r.high, readWrite).Remote(), pattern(r.high-r.low, 2)
		b.tell(a)
		s.same(want[r.low:r.high], a.post(cm.OpRead, make([]byte, remote.Len), remote).succeed(), "Read")
		a.post(cm.OpWrite, data, remote).succeed()
		a.tell(b)
		copy(want[r.low:], data)
		s.same(want, memory, "the peer's memory")
	}
}

func testGrantBeforeTheHandshake(s *suite) {
	active := s.client.newID()
	ofActive := active.grant(pattern(64, 1), 0, 64, cm.RemoteRead)
	passive, dialed := s.listen().call(active, nil)
	ofPassive := passive.grant(pattern(64, 2), 0, 64, cm.RemoteRead)
	require.NoError(s, passive.accept(nil))
	require.NoError(s, dialed())
	s.same(pattern(64, 1), passive.post(cm.OpRead, make([]byte, 64), ofActive.Remote()).succeed(), "Read")
	s.same(pattern(64, 2), active.post(cm.OpRead, make([]byte, 64), ofPassive.Remote()).succeed(), "Read")
}

func testGrantFaults(s *suite) {
	const size = 64
	// A is to use the key that a fault returns. Its peer b has memory, and so has other.
	type scene struct {
		*suite
		a, b, other *end
		memory      []byte
		needed      cm.Access
	}
	usual := func(s scene) cm.Window { return s.b.grant(s.memory, size, 2*size, s.needed) }
	moved := func(by int) func(scene) cm.Remote {
		return func(s scene) cm.Remote {
			remote := usual(s).Remote()
			remote.Addr += uint64(by)
			return remote
		}
	}
	for name, fault := range map[string]func(scene) cm.Remote{
		"before the start": moved(-8),
		"past the end":     moved(size),
		"another id's":     func(s scene) cm.Remote { return s.other.grant(s.memory, size, 2*size, s.needed).Remote() },
		"other right":      func(s scene) cm.Remote { return s.b.grant(s.memory, size, 2*size, readWrite&^s.needed).Remote() },
		"closed": func(s scene) cm.Remote {
			w := usual(s)
			s.b.tell(s.a)
			require.NoError(s, w.Close())
			return w.Remote()
		},
		"invalidated": func(s scene) cm.Remote {
			w := usual(s)
			s.b.tell(s.a)
			in := s.b.recv(8)
			s.a.postAll(s.a.invalidation(w, nil))
			in.succeed()
			return w.Remote()
		},
	} {
		s.run(name, func(s *suite) {
			bystander, other := s.pair()
			for kind, needed := range s.rights() {
				a, b := s.pair()
				memory := pattern(3*size, 1)
				remote := fault(scene{s, a, b, other, memory, needed})
				other.tell(bystander)
				b.tell(a)
				t := a.prepare(kind, pattern(8, 2), remote)
				t.Operand = 1
				s.refused(a, b, t)
				s.same(pattern(3*size, 1), memory, "the peer's memory")
			}
			bystander.tell(other)
		})
	}
}

// The race detector sees a Write that is placed after the end, and so does the comparison.
func testGrantEndsUnderWrites(s *suite) {
	for name, stop := range map[string]func(*end, cm.Window){
		"Close":   func(b *end, w cm.Window) { assert.NoError(b.suite, w.Close()) },
		"Destroy": func(b *end, _ cm.Window) { b.destroy() },
	} {
		s.run(name, func(s *suite) {
			for range 3 {
				a, b := s.pair()
				data := pattern(s.size(100_000), 1)
				memory := make([]byte, len(data))
				w := b.grant(memory, 0, len(memory), cm.RemoteWrite)
				remote := w.Remote()
				b.tell(a)
				a.post(cm.OpWrite, data, remote).succeed()
				together(func() { _ = a.repeat(cm.OpWrite, data, remote, 16) }, func() {
					stop(b, w)
					clear(memory)
				})
				_ = a.repeat(cm.OpWrite, data, remote, 1)
				_ = a.ended()
				s.same(make([]byte, len(data)), memory, "memory after the end")
			}
		})
	}
}

func testInvalidation(s *suite, a, b *end) {
	memory := make([]byte, 8)
	kept, seen := b.grant(memory, 0, 8, cm.RemoteRead).Remote(), map[uint32]bool{}
	for _, size := range []int{0, 5, s.size(100_001)} {
		w := b.grant(memory, 0, 8, cm.RemoteRead)
		require.False(s, seen[w.Remote().Key], "the key is used again")
		seen[w.Remote().Key] = true
		b.tell(a)

		in, out := b.recv(size), a.invalidation(w, pattern(size, 1))
		a.postAll(out)
		s.same(pattern(size, 1), in.succeed(), "message")
		require.Equal(s, out.Info, in.Info)
		require.NoError(s, w.Close())

		in = b.recv(8)
		a.send(nil)
		in.succeed()
		require.Zero(s, in.Info, "of a plain message")
		a.post(cm.OpRead, make([]byte, 8), kept).succeed()
	}
}

func testInvalidationWaitsForReads(s *suite) {
	a, b := s.pair()
	memory := pattern(s.size(200_000), 1)
	for kind, size := range map[cm.OpKind]int{cm.OpRead: len(memory), cm.OpFetchAdd: 8} {
		needed, offered := s.rights()[kind]
		if !offered {
			continue
		}
		w := b.grant(memory, 0, len(memory), needed)
		b.tell(a)
		in, fetch := b.recv(8), a.prepare(kind, make([]byte, size), w.Remote())
		a.postAll(fetch, a.invalidation(w, nil))
		in.succeed()
		s.same(memory[:size], fetch.Buf, kind.String())
	}
	a.tell(b)
}

// The window ends when the message arrives, although no receive takes it until later.
func testEarlyInvalidation(s *suite) {
	if !s.limits.EarlyMessages {
		s.Skip("no early messages")
	}
	a, b := s.pair()
	memory := make([]byte, 1)
	w := b.grant(memory, 0, 1, cm.RemoteWrite)
	b.tell(a)
	out := a.invalidation(w, nil)
	a.postAll(out)
	s.refused(a, b, a.prepare(cm.OpWrite, []byte{1}, w.Remote()))
	in := b.recv(8)
	in.succeed()
	require.Equal(s, out.Info, in.Info)
	require.Zero(s, memory[0])
}

func testInvalidationIntoAPool(s *suite) {
	if !s.limits.RecvPools {
		s.Skip("no receive pools")
	}
	a, m := s.newPool(2, 8).connect()
	w := m.grant(make([]byte, 8), 0, 8, cm.RemoteWrite)
	m.tell(a)
	m.expectSend(a, a.invalidation(w, []byte("done")))
	m.expectSend(a, a.prepare(cm.OpSend, []byte("plain"), cm.Remote{}))
}
