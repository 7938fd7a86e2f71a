package endpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"github.com/wv/wv/cm"
)

// The pieces in this file are ones that not every transport has: see [cm.Limits]. If it lacks one,
// Post fails with [errors.ErrUnsupported] and starts nothing.

// SendInvalidate is like Send, and also ends the peer's [Grant] with that key, before the peer sees
// the message. It waits for earlier Reads and atomics through that key. Any other key, also that of a
// grant which has ended, ends the connection with [cm.ErrAccess]. With
// [cm.Limits.HidesBadInvalidation], only the peer may learn of that.
func (b *Batch) SendInvalidate(key uint32, slices ...[]byte) {
	b.send(cm.MessageInfo{Invalidated: true, Key: key}, slices)
}

// WriteImm is like Write, and then tells the peer. That takes one of the peer's receives, which gets
// imm as a message of 8 bytes, big-endian, with [cm.MessageInfo.Immediate] set. The piece may be empty.
func (b *Batch) WriteImm(piece []byte, to cm.Remote, imm uint64) {
	if ready := b.ready(); !ready {
		return
	}
	b.Write(piece, to)
	b.count-- // To the caller, the two are one piece.
	b.transfer.size -= cm.ImmediateSize
	b.add(&cm.Op{Kind: cm.OpSend, Buf: b.word(imm), Info: cm.MessageInfo{Immediate: true}})
}

// FetchAdd adds delta to the number in the first 8 bytes of the peer's memory. Unless old is nil, it
// gets the number as it was, and belongs to the batch until that is complete.
//
// The memory needs [cm.RemoteAtomic], and an address that is a multiple of 8. It holds the number in
// the peer's byte order. An atomic is atomic only against others through the peer's provider. It
// takes effect after earlier transfers, and later ones may pass it as they may a Read. If its batch
// fails, it may have taken effect all the same.
func (b *Batch) FetchAdd(at cm.Remote, delta uint64, old *uint64) {
	b.atomic(cm.Op{Kind: cm.OpFetchAdd, Remote: at, Operand: delta}, old)
}

// CompareSwap is like FetchAdd, but replaces the number by next if it equals want.
func (b *Batch) CompareSwap(at cm.Remote, want, next uint64, old *uint64) {
	b.atomic(cm.Op{Kind: cm.OpCompareSwap, Remote: at, Compare: want, Operand: next}, old)
}

func (b *Batch) atomic(op cm.Op, old *uint64) {
	if ready := b.ready(); !ready {
		return
	}
	if old == nil {
		op.Buf = b.word(0)
	} else {
		op.Buf = unsafe.Slice((*byte)(unsafe.Pointer(old)), 8)
	}
	b.add(&op)
}

// word returns 8 bytes that last until the batch is filled again.
func (b *Batch) word(v uint64) []byte {
	b.words = binary.BigEndian.AppendUint64(b.words, v)
	return b.words[len(b.words)-8:]
}

// checkVerb returns an error if the transport cannot do op.
func checkVerb(limits *cm.Limits, op *cm.Op) error {
	switch {
	case op.Kind.IsAtomic() && !limits.Atomics:
		return errNoAtomics
	case op.Info.Invalidated && !limits.SendInvalidate:
		return fmt.Errorf("%w: this transport has no Send with Invalidate", errors.ErrUnsupported)
	case op.Info.Immediate && limits.MaxImmediate == 0:
		return fmt.Errorf("%w: this transport has no immediate data", errors.ErrUnsupported)
	case op.Info.Immediate && binary.BigEndian.Uint64(op.Buf) > limits.MaxImmediate:
		return fmt.Errorf("%w: immediate data on this transport is at most %#x", cm.ErrLimit, limits.MaxImmediate)
	}
	return nil
}

var errNoAtomics = fmt.Errorf("%w: this transport has no atomics", errors.ErrUnsupported)
