package cmtest

import (
	"encoding/binary"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// grant opens all of b to e's peer, and gives the key time to work.
func (e *end) grant(peer *end, b []byte, access cm.Access) cm.Window {
	if !e.suite.limits.Grants {
		e.suite.Skip("no grants")
	}
	memory, err := e.device.Register(b, cm.Local)
	require.NoError(e.suite, err)
	e.device.releases = append(e.device.releases, func() {
		e.destroy() // which ends the window
		assert.NoError(e.suite, memory.Close())
	})
	window, err := e.id.Grant(memory, b, access)
	require.NoError(e.suite, err)
	e.tell(peer)
	return window
}

func testGrants(s *suite) {
	for name, revoke := range map[string]func(s *suite, a, b *end, w cm.Window){
		"Close": func(s *suite, _, _ *end, w cm.Window) { require.NoError(s, w.Close()) },
		"invalidation": func(s *suite, a, b *end, w cm.Window) {
			if !s.limits.SendInvalidate {
				s.Skip("no Send with Invalidate")
			}
			in, out := b.recv(8), a.prepare(cm.OpSend, []byte("done"), cm.Remote{})
			out.Info = cm.MessageInfo{Invalidated: true, Key: w.Remote().Key}
			require.NoError(s, a.tryChain(out))
			s.same(out.Buf, in.succeed(), "message")
			require.Equal(s, out.Info, in.Info)
			require.NoError(s, w.Close())
		},
	} {
		s.run(name, func(s *suite) {
			s.eachSide(func(s *suite, a, b *end) {
				memory := pattern(5001, 1)
				w := b.grant(a, memory, cm.RemoteRead)
				s.same(memory, a.post(cm.OpRead, make([]byte, len(memory)), w.Remote()).succeed(), "Read")
				revoke(s, a, b, w)
				require.Error(s, a.post(cm.OpRead, make([]byte, 1), w.Remote()).wait())
			})
		})
	}
}

func testImmediate(s *suite) {
	if s.limits.MaxImmediate == 0 {
		s.Skip("no immediate data")
	}
	s.eachSide(func(s *suite, a, b *end) {
		in, out := b.recv(16), a.prepare(cm.OpSend, binary.BigEndian.AppendUint64(nil, s.limits.MaxImmediate-1), cm.Remote{})
		out.Info.Immediate = true
		require.NoError(s, a.tryChain(out))
		s.same(out.succeed(), in.succeed(), "immediate data")
		require.Equal(s, out.Info, in.Info)
	})
}

func testAtomics(s *suite) {
	if !s.limits.Atomics {
		s.Skip("no atomics")
	}
	s.eachSide(func(s *suite, a, b *end) {
		word, _ := b.device.register(make([]byte, 8), cm.RemoteAtomic)
		for _, step := range []struct {
			kind                  cm.OpKind
			compare, operand, old uint64
		}{{cm.OpFetchAdd, 0, 258, 0}, {cm.OpCompareSwap, 1, 9, 258}, {cm.OpCompareSwap, 258, 7, 258}, {cm.OpFetchAdd, 0, 0, 7}} {
			t := a.prepare(step.kind, make([]byte, 8), word)
			t.Compare, t.Operand = step.compare, step.operand
			require.NoError(s, a.tryChain(t))
			require.Equal(s, step.old, binary.NativeEndian.Uint64(t.succeed()))
		}
	})
}
