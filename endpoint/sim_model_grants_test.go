package endpoint_test

import (
	"encoding/binary"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// This file is the model's part for grants, atomics and immediate data.

func (m *model) grant(t *rapid.T, e *modelEnd) {
	g, err := e.host.region.Grant(e.ep, 0, 8, cm.RemoteWrite|cm.RemoteAtomic)
	switch {
	case e.over():
		matches(t, e.refusal(), err)
	case e.host.dead != nil:
		matches(t, e.host.dead, err)
	default:
		require.NoError(t, err)
		e.grants = append(e.grants, g)
	}
}

func (m *model) closeGrant(t *rapid.T, e *modelEnd) {
	if len(e.grants) > 0 {
		require.NoError(t, e.grants[0].Close())
		e.endGrant()
	}
}

// endGrant follows the end of the oldest.
func (e *modelEnd) endGrant() { e.stale, e.grants = e.grants[0].Remote(), e.grants[1:] }

// liveKey has e's peer make a grant if it has none. e is connected.
func (m *model) liveKey(t *rapid.T, e *modelEnd) cm.Remote {
	if len(e.peer.grants) == 0 {
		m.grant(t, e.peer)
	}
	return e.peer.grants[0].Remote()
}

func (m *model) atomic(t *rapid.T, e *modelEnd) {
	if e.state != endpoint.Connected {
		m.expect(e, post(e.ep, func(b *endpoint.Batch) { b.FetchAdd(cm.Remote{Len: 8}, 1, nil) }), e.refusal())
		return
	}
	if stale := e.peer.stale; stale.Len > 0 && rapid.Bool().Draw(t, "stale key") {
		m.expect(e, post(e.ep, func(b *endpoint.Batch) { b.FetchAdd(stale, 1, nil) }), cm.ErrAccess)
		e.end(cm.ErrAccess)
		e.peer.end(cm.ErrAccess)
		return
	}
	at, word := m.liveKey(t, e), &e.peer.host.word
	want := *word + rapid.Uint64Range(1, 2).Draw(t, "guess")
	var old [2]uint64
	m.expect(e, post(e.ep, func(b *endpoint.Batch) {
		b.FetchAdd(at, 1, &old[0])
		b.CompareSwap(at, want, 100, &old[1])
	}), nil)
	require.Equal(t, [2]uint64{*word, *word + 1}, old)
	*word++
	if *word == want {
		*word = 100
	}
}

func (m *model) writeImm(t *rapid.T, e *modelEnd) {
	if e.state != endpoint.Connected {
		t.Skip("there is no key")
	}
	if rapid.Bool().Draw(t, "receive") {
		m.recv(t, e.peer)
	}
	if m.wouldBeHeld(e, 1) {
		return
	}
	to, imm := m.liveKey(t, e), uint64(rapid.Uint32().Draw(t, "immediate data"))
	r := m.expect(e, post(e.ep, func(b *endpoint.Batch) { b.WriteImm(binary.NativeEndian.AppendUint64(nil, ^imm), to, imm) }), nil)
	e.peer.host.word = ^imm
	r.want = e.deliver(binary.BigEndian.AppendUint64(nil, imm))
}

func (m *model) checkGrants(t *rapid.T) {
	for _, h := range m.hosts {
		live := 0
		for _, e := range m.ends {
			if e.host == h && e.state != endpoint.Freed {
				live += len(e.grants)
			}
		}
		require.Equal(t, [2]int{live, live}, [2]int{h.provider.Stats().Grants, h.region.Grants()})
		require.Equal(t, h.word, binary.NativeEndian.Uint64(h.region.Bytes()))
	}
}
