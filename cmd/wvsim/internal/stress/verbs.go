package stress

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"unsafe"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// addVerb adds one of the pieces that not every transport has. Only a batch takes those.
func (p *plan) addVerb(rng *rand.Rand, limits cm.Limits, peer *plan) {
	switch choice := rng.IntN(3); {
	case choice == 0 && limits.Grants && limits.SendInvalidate:
		p.add(peer, transfer{kind: cm.OpSend, data: randomData(rng, 256), batched: true, invalidates: true})
	case choice == 1 && limits.MaxImmediate > 0:
		imm := binary.BigEndian.AppendUint64(nil, rng.Uint64N(limits.MaxImmediate))
		p.add(peer, transfer{kind: cm.OpSend, data: imm, batched: true, immediate: true})
	case choice == 2 && limits.Atomics:
		// Three work on one word, so that each shows the effect of the one before.
		peer.access |= cm.RemoteAtomic
		peer.memory = append(peer.memory, make([]byte, -len(peer.memory)&7)...)
		offset, word := len(peer.memory), rng.Uint64()
		peer.memory = binary.NativeEndian.AppendUint64(peer.memory, word)
		for i, kind := range []cm.OpKind{cm.OpFetchAdd, cm.OpCompareSwap, cm.OpFetchAdd} {
			old := binary.NativeEndian.AppendUint64(nil, word+uint64(i))
			p.transfers = append(p.transfers, transfer{kind: kind, data: old, offset: offset, batched: true})
		}
	}
}

// grant makes the keys that the peer's plan needs. An end without them is a disturbed one.
func (e *end) grant() {
	if e.region == nil || !e.host.Limits().Grants {
		return
	}
	if e.grants {
		if g := e.newGrant(len(e.memory), e.access); g != nil {
			e.Remote = g.Remote()
		}
	}
	for i := range e.peer.transfers {
		t := &e.peer.transfers[i]
		if !t.invalidates {
			continue
		}
		if g := e.newGrant(1, cm.RemoteRead); g != nil {
			t.key = g.Remote().Key
		}
	}
	if g := e.newGrant(1, cm.RemoteRead); g != nil {
		e.round.running.Go(func() { e.checkGrantError(g.Close()) }) // beside whatever comes next
	}
}

func (e *end) newGrant(size int, access cm.Access) *endpoint.Grant {
	g, err := e.region.Grant(e.ep, 0, size, access)
	e.checkGrantError(err)
	return g
}

func (e *end) checkGrantError(err error) {
	if err != nil && !e.round.faulty && !errors.Is(err, cm.ErrDisconnected) && !errors.Is(err, net.ErrClosed) {
		e.fail("failed for no reason: %w", err)
	}
}

// withoutRefusedInvalidation returns the end's account without its last successful Send, if that
// has not arrived and was to end a grant that the peer may have closed. Nothing succeeds behind such a Send.
func (e *end) withoutRefusedInvalidation() account {
	a := e.account
	if e.peer.mishap.call != closeRegion || e.peer.Received >= a.Sent {
		return a
	}
	sends := slices.DeleteFunc(slices.Clone(e.transfers), func(t transfer) bool { return t.kind != cm.OpSend })
	if sends[a.Sent-1].key != 0 {
		a.Sent--
		a.Flushed = min(a.Flushed, a.Sent)
	}
	return a
}

// info returns what the receiver of a Send should be told.
func (t *transfer) info() cm.MessageInfo {
	return cm.MessageInfo{Immediate: t.immediate, Invalidated: t.key != 0, Key: t.key}
}

// addVerb reports whether req is such a piece, and if so adds it to b.
func (e *end) addVerb(b *endpoint.Batch, req *request) bool {
	switch {
	case req.key != 0:
		b.SendInvalidate(req.key, req.buf)
	case req.immediate:
		b.WriteImm(nil, e.target(req.transfer), binary.BigEndian.Uint64(req.data))
	case req.kind == cm.OpFetchAdd:
		b.FetchAdd(e.target(req.transfer), 1, (*uint64)(unsafe.Pointer(&req.buf[0])))
	case req.kind == cm.OpCompareSwap:
		old := binary.NativeEndian.Uint64(req.data)
		b.CompareSwap(e.target(req.transfer), old, old+1, (*uint64)(unsafe.Pointer(&req.buf[0])))
	default:
		return false
	}
	e.round.counts.verbs.Add(1)
	return true
}
