package soft

import (
	"encoding/binary"
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/wv/wv/cm"
)

// On every wire, an atomic's request and response have the payloads of RFC 7306, sections 5.2.1
// and 5.2.2. Each is one segment.
const (
	// AtomicRequestSize is the least room that a link gives Next for one.
	AtomicRequestSize  = 52
	atomicResponseSize = 12

	codeFetchAdd, codeCompareSwap = 0, 2
	// atomicID is in all of this side's requests, since responses come in their order.
	atomicID = 1
)

// operation is what an atomic request asks for.
type operation struct {
	code, id             uint32
	operand, mask        uint64 // to add, or to swap in
	compare, compareMask uint64
}

func putAtomicRequest(room []byte, op *cm.Op) []byte {
	o := operation{code: codeFetchAdd, operand: op.Operand, compareMask: math.MaxUint64}
	if op.Kind == cm.OpCompareSwap {
		o.code, o.mask, o.compare = codeCompareSwap, math.MaxUint64, op.Compare
	}
	b := room[:0:AtomicRequestSize]
	for _, v := range [...]uint32{o.code, atomicID, op.Remote.Key} {
		b = binary.BigEndian.AppendUint32(b, v)
	}
	for _, v := range [...]uint64{op.Remote.Addr, o.operand, o.mask, o.compare, o.compareMask} {
		b = binary.BigEndian.AppendUint64(b, v)
	}
	return b
}

// deliverAtomicRequest only checks it. It runs at its turn among the responses, since an earlier
// Read must not see its effect (RFC 7306 section 7).
func (q *QP) deliverAtomicRequest(s *Segment) Fault {
	b := s.Payload
	if len(b) != AtomicRequestSize || !s.Last {
		return BadLength
	}
	u32, u64 := binary.BigEndian.Uint32, binary.BigEndian.Uint64
	r := request{atomic: true, key: u32(b[8:]), addr: u64(b[12:]), operation: operation{
		code: u32(b) & 0xf, id: u32(b[4:]), operand: u64(b[20:]), mask: u64(b[28:]), compare: u64(b[36:]), compareMask: u64(b[44:]),
	}}
	switch {
	case r.code != codeFetchAdd && r.code != codeCompareSwap:
		return BadOpcode
	case q.responses.Len() >= q.inbound:
		return TooManyReads
	}
	fault := q.withWord(&r, func(*uint64) {})
	if fault == OK {
		q.responses.Push(r)
	}
	return fault
}

// withWord calls use with the word that r names, if the peer has the right to it.
func (q *QP) withWord(r *request, use func(*uint64)) Fault {
	b, fault := q.lockMemory(r.key, r.addr, 8, cm.RemoteAtomic, readRefusals)
	if fault != OK {
		return fault
	}
	defer q.unlockMemory(r.key)
	word := unsafe.Pointer(&b[0])
	if uintptr(word)%8 != 0 {
		return Unaligned
	}
	use((*uint64)(word))
	return OK
}

func (q *QP) nextAtomicResponse(s *Segment, room []byte) {
	r := q.responses.Pop()
	q.responses.Trim()
	var old uint64
	fault := q.withWord(&r, func(word *uint64) {
		for done := false; !done; {
			old = atomic.LoadUint64(word)
			done = atomic.CompareAndSwapUint64(word, old, r.apply(old))
		}
	})
	if fault != OK {
		q.Fail(fault)
		return
	}
	payload := binary.BigEndian.AppendUint32(room[:0:atomicResponseSize], r.id)
	*s = Segment{Kind: AtomicResponse, Last: true, Payload: binary.BigEndian.AppendUint64(payload, old)}
	q.respond = false
}

// apply returns the word's new value. In an addition, each bit of the mask is the top of a field,
// whose carry is dropped.
func (o *operation) apply(old uint64) uint64 {
	switch {
	case o.code == codeFetchAdd:
		return (old&^o.mask + o.operand&^o.mask) ^ (old^o.operand)&o.mask
	case (old^o.compare)&o.compareMask == 0:
		return old&^o.mask | o.operand&o.mask
	}
	return old
}

func (q *QP) deliverAtomicResponse(s *Segment) Fault {
	switch {
	case q.reads.Len() == 0 || !(*q.reads.At(0)).Kind.IsAtomic():
		return BadOpcode
	case len(s.Payload) != atomicResponseSize || !s.Last:
		return BadLength
	case binary.BigEndian.Uint32(s.Payload) != atomicID:
		return BadMSN
	}
	var old [8]byte
	binary.NativeEndian.PutUint64(old[:], binary.BigEndian.Uint64(s.Payload[4:]))
	if fault := place((*q.reads.At(0)).Buf, old[:]); fault != OK {
		return fault
	}
	q.fetched()
	return OK
}
