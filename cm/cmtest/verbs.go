package cmtest

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// immediate returns a Send of immediate data that is not yet posted.
func (e *end) immediate(value uint64) *transfer {
	t := e.prepare(cm.OpSend, binary.BigEndian.AppendUint64(nil, value), cm.Remote{})
	t.Info.Immediate = true
	return t
}

func testImmediate(s *suite) {
	if s.limits.MaxImmediate == 0 {
		s.Skip("no immediate data")
	}
	s.eachSide(func(s *suite, a, b *end) {
		most := s.limits.MaxImmediate
		for size, value := range map[int]uint64{0: 0, 3: min(0x01020304, most), s.size(100_001): most} {
			memory, data := make([]byte, size+1), pattern(size, 1)
			remote, _ := b.device.register(memory, cm.RemoteWrite)
			in, out := b.recv(16), a.immediate(value)
			a.postAll(a.prepare(cm.OpWrite, data, remote), out)
			s.same(out.Buf, in.succeed(), "immediate data")
			require.Equal(s, out.Info, in.Info)
			s.same(data, memory[:size], "the Write before it")
		}
	})
	if s.limits.RecvPools {
		s.run("into a pool", func(s *suite) {
			a, m := s.newPool(2, 8).connect()
			m.expectSend(a, a.immediate(1))
			m.expectSend(a, a.prepare(cm.OpSend, []byte("plain"), cm.Remote{}))
		})
	}
}

// atomic returns an atomic that is not yet posted.
func (e *end) atomic(kind cm.OpKind, at cm.Remote, compare, operand uint64) *transfer {
	t := e.prepare(kind, make([]byte, 8), at)
	t.Compare, t.Operand = compare, operand
	return t
}

func number(n uint64) []byte { return binary.NativeEndian.AppendUint64(nil, n) }

func testAtomics(s *suite) {
	if !s.limits.Atomics {
		s.Skip("no atomics")
	}
	s.run("values", func(s *suite) { s.eachSide(testAtomicValues) })
	s.run("behind a Read", testAtomicComesBehindARead)
	s.run("faults", testAtomicFaults)
}

func testAtomicValues(s *suite, a, b *end) {
	memory := make([]byte, 24)
	whole, deregister := b.device.register(memory, cm.RemoteAtomic|cm.RemoteWrite)
	word := whole.Slice(8, 16)
	all := []*transfer{
		a.prepare(cm.OpWrite, number(1<<32-1), word),
		a.atomic(cm.OpFetchAdd, word, 0, 1),
		a.atomic(cm.OpCompareSwap, word, 0, 9),
		a.atomic(cm.OpCompareSwap, word, 1<<32, 5),
		a.atomic(cm.OpFetchAdd, word, 0, math.MaxUint64),
		a.atomic(cm.OpFetchAdd, word, 0, 0),
	}
	a.postAll(all...)
	for i, old := range []uint64{1<<32 - 1, 1 << 32, 1 << 32, 5, 4} {
		s.same(number(old), all[i+1].Buf, "the number as it was")
	}
	deregister()
	s.same(slices.Concat(number(0), number(4), number(0)), memory, "the peer's memory")
}

func testAtomicComesBehindARead(s *suite) {
	a, b := s.pair()
	size := uint64(s.size(256<<10) &^ 7)
	whole, _ := b.device.register(make([]byte, size), cm.RemoteAtomic|cm.RemoteRead)
	last := whole.Slice(size-8, size)
	for round := range uint64(4) {
		before, after := a.prepare(cm.OpRead, make([]byte, size), whole), a.prepare(cm.OpRead, make([]byte, 8), last)
		a.postAll(before, a.atomic(cm.OpFetchAdd, last, 0, 1), after)
		s.same(number(round), before.Buf[size-8:], "the Read before")
		s.same(number(round+1), after.Buf, "the Read behind")
	}
}

func testAtomicFaults(s *suite) {
	memory := make([]byte, 16)
	open, _ := s.server.register(memory, cm.RemoteAtomic)
	shut, _ := s.server.register(memory, readWrite)
	bystander, itsPeer := s.pair()
	for name, at := range map[string]cm.Remote{"unaligned": open.Slice(4, 12), "other right": shut} {
		a, b := s.pair()
		t := a.atomic(cm.OpFetchAdd, at, 0, 1)
		require.NoError(s, a.tryChain(t))
		require.Error(s, t.wait(), name)
		_, _ = a.ended(), b.ended()
		s.same(make([]byte, 16), memory, "the peer's memory")
	}
	bystander.tell(itsPeer)
}
