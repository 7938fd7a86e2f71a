package cmtest

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

const readWrite = cm.RemoteRead | cm.RemoteWrite

// size returns n, or the most that the transport moves at once.
func (s *suite) size(n int) int { return min(n, s.limits.MaxMessage) }

// depth returns n, or the most transfers that may be outstanding.
func (s *suite) depth(n int) int { return min(n, s.limits.QueueDepth) }

// faulted checks the reason for which a connection has ended, unless it is hidden.
func (s *suite) faulted(err, reason error) {
	s.Helper()
	if !s.limits.HidesFaults {
		require.ErrorIs(s, err, reason)
	}
}

// refused posts t on a, and checks that its peer b ends the connection for want of access.
func (s *suite) refused(a, b *end, t *transfer) {
	s.Helper()
	before := bytes.Clone(t.Buf)
	require.NoError(s, a.tryChain(t))
	err := t.wait()
	if t.Kind != cm.OpWrite { // which may succeed once it has left
		require.Error(s, err, t.Kind)
		s.faulted(err, cm.ErrAccess)
	}
	s.faulted(a.ended(), cm.ErrAccess)
	_ = b.ended() // a NIC may not say why
	s.same(before, t.Buf, "the transfer's buffer")
}

// eachSize runs test on sizes around the usual boundaries and the transport's own,
// first with a Memory only where one is needed and then with one everywhere.
func (s *suite) eachSize(test func(s *suite, a, b *end, size int)) {
	sizes := []int{0, 1, 3, 64, 1500, 4095, 4096, 4097, 32<<10 + 1, 65535, 65536, 1<<20 + 1, 3 << 20}
	if edge := s.limits.MaxUnregistered; edge < slices.Max(sizes) {
		sizes = append(sizes, edge, edge+1)
	}
	s.eachSide(func(s *suite, a, b *end) {
		for _, size := range sizes {
			test(s, a, b, s.size(size))
		}
		a.registerAll, b.registerAll = true, true
		for _, size := range []int{1, 4097, 65536, 1<<20 + 1} {
			test(s, a, b, s.size(size))
		}
	})
}

func testSendRecv(s *suite) {
	s.eachSize(func(s *suite, a, b *end, size int) {
		message := pattern(size, size)
		for _, room := range []int{size, s.size(size + 9)} {
			in, out := b.recv(room), bytes.Clone(message)
			s.same(message, a.send(out).succeed(), "the Send's buffer")
			clear(out) // it is the caller's again
			s.same(message, in.succeed(), "message")
		}
	})
}

func testWriteRead(s *suite) {
	s.eachSize(func(s *suite, a, b *end, size int) {
		const margin = 13
		memory, data := make([]byte, size+2*margin), pattern(size, size)
		whole, deregister := b.device.register(memory, readWrite)
		require.EqualValues(s, len(memory), whole.Len)
		part := whole.Slice(margin, uint64(margin+size))

		out := bytes.Clone(data)
		a.post(cm.OpWrite, out, part).succeed()
		clear(out)
		s.same(data, a.post(cm.OpRead, make([]byte, size), part).succeed(), "Read after Write")
		a.tell(b)
		deregister()
		s.same(slices.Concat(make([]byte, margin), data, make([]byte, margin)), memory, "the peer's memory")
	})
}

// Receives are posted before the handshake, and the Send as soon as it may be.
func testEitherSideSendsFirst(s *suite) {
	s.run("active", func(s *suite) {
		active := s.client.newID()
		passive, dialed := s.listen().call(active, nil)
		in := passive.recv(8)
		require.NoError(s, passive.id.Accept(cm.Params{}))
		require.NoError(s, dialed())
		active.send([]byte("first")).succeed()
		s.same([]byte("first"), in.succeed(), "message")
	})
	s.run("passive", func(s *suite) {
		active := s.client.newID()
		in := active.recv(8)
		passive, _ := s.listen().call(active, nil)
		require.NoError(s, passive.accept(nil))
		passive.send([]byte("first")).succeed()
		s.same([]byte("first"), in.succeed(), "message")
	})
}

// The sink checks the order of completions. There are more Reads than any read depth.
func testOrder(s *suite) {
	a, b := s.pair()
	const slot = 5000
	rounds := max(s.depth(450)/3, 1)
	source, target := pattern(rounds*slot, 1), make([]byte, rounds*slot)
	from, _ := b.device.register(source, cm.RemoteRead)
	to, _ := b.device.register(target, cm.RemoteWrite)
	var ins, reads, rest []*transfer
	for range rounds {
		ins = append(ins, b.recv(slot))
	}
	for i := range rounds {
		low, high := uint64(i*slot), uint64((i+1)*slot)
		reads = append(reads, a.post(cm.OpRead, make([]byte, slot), from.Slice(low, high)))
		rest = append(rest, a.post(cm.OpWrite, pattern(slot, i), to.Slice(low, high)), a.send(pattern(i*7, i)))
	}
	for i := range rounds {
		s.same(pattern(i*7, i), ins[i].succeed(), "message")
		s.same(pattern(slot, i), target[i*slot:][:slot], "the Write before that message")
		s.same(source[i*slot:][:slot], reads[i].succeed(), "Read")
	}
	for _, t := range rest {
		t.succeed()
	}
}

func testFullQueues(s *suite) {
	a, b := s.pair()
	var ins, outs []*transfer
	for range s.limits.QueueDepth {
		ins = append(ins, b.recv(4))
	}
	for i := range ins {
		outs = append(outs, a.send(pattern(4, i)))
	}
	for i := range ins {
		outs[i].succeed()
		s.same(pattern(4, i), ins[i].succeed(), "message")
	}
}

// Large Reads and Sends cross, which stalls a link that cannot receive while it sends.
func testBothWaysAtOnce(s *suite) {
	s.run("plain", func(s *suite) { crossLargeTransfers(s, false) })
	s.run("with Memory", func(s *suite) { crossLargeTransfers(s, true) })
}

func crossLargeTransfers(s *suite, registerAll bool) {
	a, b := s.pair()
	a.registerAll, b.registerAll = registerAll, registerAll
	size := s.size(2 << 20)
	data := pattern(size, 1)
	inA, _ := a.device.register(data, cm.RemoteRead)
	inB, _ := b.device.register(data, cm.RemoteRead)
	all := []*transfer{
		a.recv(size), b.recv(size),
		a.post(cm.OpRead, make([]byte, size), inB), b.post(cm.OpRead, make([]byte, size), inA),
		a.send(data), b.send(data),
	}
	for _, t := range all {
		s.same(data, t.succeed(), t.Kind.String())
	}
}

// Two connections send the same bytes. One's completion closes its Memory while the other may still wait for a receive.
func testSharedBytes(s *suite) {
	l, data := s.listen(), pattern(s.size(1<<20), 1)
	slow, quick := s.client.newID(), s.client.newID()
	slowPeer, quickPeer := l.connect(slow), l.connect(quick)
	for _, e := range []*end{slow, quick, slowPeer, quickPeer} {
		e.registerAll = true
	}
	lateRecv := sync.OnceValue(func() *transfer { return slowPeer.recv(len(data)) })
	if !s.limits.EarlyMessages {
		lateRecv()
	}
	late, in := slow.send(data), quickPeer.recv(len(data))
	quick.send(data).succeed()
	s.same(data, in.succeed(), "the first message")
	s.same(data, lateRecv().succeed(), "the second message")
	late.succeed()
}

func testEarlyMessages(s *suite) {
	if s.limits.SendAwaitsReceive {
		s.eachSide(func(s *suite, a, b *end) {
			out := a.send([]byte("early"))
			select {
			case <-out.done:
				s.Fatalf("a Send has completed with no receive posted: %v", out.wait())
			case <-time.After(200 * time.Millisecond):
			}
			s.same([]byte("early"), b.recv(8).succeed(), "message")
			out.succeed()
			out = a.send([]byte("unwanted"))
			b.disconnect()
			require.ErrorIs(s, out.wait(), cm.ErrDisconnected)
		})
		return
	}
	if !s.limits.EarlyMessages {
		s.eachSide(func(s *suite, a, b *end) {
			// InfiniBand tells only the sender why, and iWARP may tell only the receiver.
			err := errors.Join(a.send([]byte("early")).wait(), a.ended(), b.ended())
			s.faulted(err, cm.ErrNoReceive)
		})
		return
	}
	s.run("outlast the sender", func(s *suite) {
		a, b := s.pair()
		for i := range 8 {
			a.send(pattern(i*100, i)).succeed()
		}
		a.destroy()
		for i := range 8 {
			s.same(pattern(i*100, i), b.recv(1000).succeed(), "message")
		}
		require.NoError(s, b.ended())
	})
	s.run("push back", func(s *suite) {
		a, b := s.pair()
		message := pattern(s.size(1<<20), 1)
		var outs []*transfer
		for range s.depth(48) {
			outs = append(outs, a.send(message))
		}
		select {
		case <-outs[len(outs)-1].done:
			s.Fatalf("%d messages of %d bytes were taken with no receive posted", len(outs), len(message))
		case <-time.After(200 * time.Millisecond):
		}
		for _, out := range outs[:len(outs)/4] {
			s.same(message, b.recv(len(message)).succeed(), "message")
			out.succeed()
		}
		a.disconnect()
		require.ErrorIs(s, outs[len(outs)-1].wait(), cm.ErrDisconnected)
	})
}

func testMessageTooLong(s *suite) {
	s.eachSide(func(s *suite, a, b *end) {
		memory := make([]byte, 200)
		short := b.post(cm.OpRecv, memory[:100], cm.Remote{})
		a.send(pattern(101, 1))
		require.ErrorIs(s, short.wait(), cm.ErrTooLong)
		require.Error(s, b.ended())
		_ = a.ended() // a NIC may not say why
		s.same(make([]byte, 100), memory[100:], "the bytes after the buffer")
	})
}

func testAccessFaults(s *suite) {
	const size = 64
	change := func(f func(*cm.Remote)) func(*suite, []byte, cm.Access) cm.Remote {
		return func(s *suite, b []byte, _ cm.Access) cm.Remote {
			remote, _ := s.server.register(b, readWrite)
			f(&remote)
			return remote
		}
	}
	faults := map[string]func(s *suite, b []byte, needed cm.Access) cm.Remote{
		"wrong key":        change(func(r *cm.Remote) { r.Key ^= 0x55 }),
		"before the start": change(func(r *cm.Remote) { r.Addr-- }),
		"past the end":     change(func(r *cm.Remote) { r.Addr++ }),
		"address wraps":    change(func(r *cm.Remote) { r.Addr = math.MaxUint64 - size/2 }),
		"revoked key": func(s *suite, b []byte, _ cm.Access) cm.Remote {
			remote, deregister := s.server.register(b, readWrite)
			deregister()
			return remote
		},
		"other right": func(s *suite, b []byte, needed cm.Access) cm.Remote {
			remote, _ := s.server.register(b, readWrite&^needed)
			return remote
		},
		"local memory": func(s *suite, b []byte, _ cm.Access) cm.Remote {
			remote, _ := s.server.register(b, cm.Local)
			return remote
		},
		"other domain": func(s *suite, b []byte, _ cm.Access) cm.Remote {
			remote, _ := s.client.register(b, readWrite)
			return remote
		},
	}
	for name, fault := range faults {
		for kind, needed := range map[cm.OpKind]cm.Access{cm.OpRead: cm.RemoteRead, cm.OpWrite: cm.RemoteWrite} {
			s.run(kind.String()+" "+name, func(s *suite) {
				a, b := s.pair()
				bystander, itsPeer := s.pair()
				memory := pattern(3*size, 1)
				s.server.register(memory, readWrite) // whose key the peer lacks, so that it lends no byte or right
				s.refused(a, b, a.prepare(kind, pattern(size, 2), fault(s, memory[size:2*size], needed)))
				s.same(pattern(3*size, 1), memory, "the peer's memory")
				bystander.tell(itsPeer)
			})
		}
	}
}

func testDeregisterUnderWrites(s *suite) {
	a, b := s.pair()
	data := pattern(s.size(256<<10), 1)
	memory := make([]byte, len(data))
	remote, deregister := b.device.register(memory, cm.RemoteWrite)
	a.post(cm.OpWrite, data, remote).succeed()
	together(
		func() { _ = a.repeat(cm.OpWrite, data, remote, 16) }, // fails if it loses the race
		func() {
			deregister()
			clear(memory)
		},
	)
	err := a.repeat(cm.OpWrite, data, remote, 1)
	s.faulted(errors.Join(err, a.ended()), cm.ErrAccess)
	_ = b.ended()
	s.same(make([]byte, len(data)), memory, "memory after Close")
}
