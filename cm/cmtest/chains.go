package cmtest

import (
	"bytes"
	"errors"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// chainLength returns n, or the longest chain that is sure to fit an empty queue.
func (s *suite) chainLength(n int) int { return s.depth(min(n, max(s.limits.MaxChain, 1))) }

// postChain posts transfers as one chain. Only every nth has a Done, and the last.
func (e *end) postChain(chain []*transfer, nth int) error {
	for i, t := range chain[:len(chain)-1] {
		if (i+1)%nth != 0 {
			t.Done = nil
		}
	}
	return e.tryChain(chain...)
}

// postAll posts transfers as one batch, in as few chains as it can, and waits for their success.
func (e *end) postAll(all ...*transfer) {
	s := e.suite
	s.Helper()
	for _, t := range all[:len(all)-1] {
		t.Continued = true
	}
	for chain := range slices.Chunk(all, s.chainLength(len(all))) {
		require.NoError(s, e.postChain(chain, len(chain)))
		chain[len(chain)-1].succeed()
	}
}

func part(remote cm.Remote, i, size int) cm.Remote {
	return remote.Slice(uint64(i*size), uint64((i+1)*size))
}

func testChains(s *suite) {
	if s.chainLength(2) < 2 {
		s.Skip("no chains")
	}
	s.run("order", func(s *suite) { s.eachSide(testChainOrder) })
	s.run("failure", testChainFailure)
	s.run("full", testChainsFillTheQueue)
	s.run("Disconnect", testDisconnectFlushesChains)
}

// A chain is Writes, Reads and Sends in turn. The sink checks the order of their results.
func testChainOrder(s *suite, a, b *end) {
	const slot = 5001
	for _, shape := range []struct{ length, nth int }{{2, 2}, {7, 1}, {40, 4}, {1024, 1024}} {
		length := s.chainLength(shape.length)
		source, target, written := pattern(length*slot, 1), make([]byte, length*slot), make([]byte, length*slot)
		from, _ := b.device.register(source, cm.RemoteRead)
		to, deregister := b.device.register(target, cm.RemoteWrite)
		chain, ins := make([]*transfer, length), make([]*transfer, length)
		for i := range chain {
			data := pattern([]int{61, 0, slot, 1}[i%4], i)
			switch i % 3 {
			case 0:
				chain[i] = a.prepare(cm.OpWrite, data, part(to, i, slot))
				copy(written[i*slot:], data)
			case 1:
				chain[i] = a.prepare(cm.OpRead, data, part(from, i, slot))
			default:
				chain[i], ins[i] = a.prepare(cm.OpSend, data, cm.Remote{}), b.recv(slot)
			}
		}
		require.NoError(s, a.postChain(chain, shape.nth))
		chain[length-1].succeed()
		for i, t := range chain {
			switch t.Kind {
			case cm.OpRead:
				s.same(source[i*slot:][:len(t.Buf)], t.Buf, "Read")
			case cm.OpSend:
				s.same(t.Buf, ins[i].succeed(), "message")
			}
		}
		a.tell(b)
		deregister()
		s.same(written, target, "the peer's memory")
	}
}

// The refused Write has no Done, so the chain's last result must tell of it. That is a Read's,
// which cannot succeed early.
func testChainFailure(s *suite) {
	a, b := s.pair()
	length := s.chainLength(8)
	refused := (length - 1) / 2
	memory, want := make([]byte, length), make([]byte, length)
	remote, deregister := b.device.register(memory, readWrite)
	var chain []*transfer
	for i := range length - 1 {
		chain = append(chain, a.prepare(cm.OpWrite, []byte{1}, part(remote, i, 1)))
	}
	chain[refused].Remote.Key ^= 0x55
	last := a.prepare(cm.OpRead, make([]byte, 1), remote)
	require.NoError(s, a.postChain(append(chain, last), length))
	err := last.wait()
	require.Error(s, err, "the result behind a failure")
	s.faulted(errors.Join(err, a.ended()), cm.ErrAccess)
	_ = b.ended() // a NIC may not say why
	deregister()
	copy(want, bytes.Repeat([]byte{1}, refused))
	s.same(want, memory, "the peer's memory")
}

// Chains go out without a wait, and one that gets ErrLimit must have written nothing.
func testChainsFillTheQueue(s *suite) {
	a, b := s.pair()
	length := s.chainLength(15)
	memory := make([]byte, (2*s.depth(1024)/length+2)*length)
	want := make([]byte, len(memory))
	remote, deregister := b.device.register(memory, cm.RemoteWrite)
	var accepted []*transfer
	for first := 0; first < len(memory); first += length {
		chain := make([]*transfer, length)
		for i := range chain {
			chain[i] = a.prepare(cm.OpWrite, []byte{1}, part(remote, first+i, 1))
		}
		if err := a.postChain(chain, length); err != nil {
			require.ErrorIs(s, err, cm.ErrLimit)
			continue
		}
		accepted = append(accepted, chain[length-1])
		copy(want[first:], bytes.Repeat([]byte{1}, length))
	}
	for _, t := range accepted {
		t.succeed()
	}
	a.tell(b)
	deregister()
	s.same(want, memory, "the peer's memory")
	require.NotEmpty(s, accepted, "an empty queue took no chain")
}

func testDisconnectFlushesChains(s *suite) {
	a, b := s.pair()
	size := s.size(256 << 10)
	remote, _ := b.device.register(pattern(size, 1), cm.RemoteRead)
	chain := make([]*transfer, s.chainLength(16))
	for i := range chain {
		chain[i] = a.prepare(cm.OpRead, make([]byte, size), remote)
	}
	require.NoError(s, a.postChain(chain, 5))
	a.disconnect() // checks that every result has come
	for _, t := range chain {
		clear(t.Buf)
	}
	_ = b.ended()
	for _, t := range chain {
		s.same(make([]byte, size), t.Buf, "a buffer after Disconnect")
	}
	late := []*transfer{a.prepare(cm.OpSend, nil, cm.Remote{}), a.prepare(cm.OpSend, nil, cm.Remote{})}
	require.Error(s, a.postChain(late, 1))
}

// gather returns a Send of message in count buffers that are not adjacent.
func (e *end) gather(message []byte, count int) *transfer {
	buffer := func(i int) []byte { return slices.Clone(message[i*len(message)/count : (i+1)*len(message)/count]) }
	t := e.prepare(cm.OpSend, buffer(0), cm.Remote{})
	for i := 1; i < count; i++ {
		t.More = append(t.More, cm.Buffer{Buf: buffer(i)})
	}
	return t
}

func testGather(s *suite) {
	if s.limits.MaxBuffers < 2 {
		s.Skip("no gathered Sends")
	}
	s.eachSide(func(s *suite, a, b *end) {
		sizes := []int{2, 61, 4097, 200_001}
		if edge := s.limits.MaxUnregistered; edge < slices.Max(sizes) {
			sizes = append(sizes, max(edge, 2), edge+2)
		}
		for _, size := range sizes {
			message := pattern(s.size(size), size)
			for _, count := range []int{2, min(s.limits.MaxBuffers, 1024, len(message))} {
				var chain, ins []*transfer
				for range s.chainLength(2) {
					chain, ins = append(chain, a.gather(message, count)), append(ins, b.recv(len(message)))
				}
				require.NoError(s, a.postChain(chain, 2))
				require.NoError(s, chain[len(chain)-1].wait())
				for _, in := range ins {
					s.same(message, in.succeed(), "gathered message")
				}
			}
		}
	})
}
