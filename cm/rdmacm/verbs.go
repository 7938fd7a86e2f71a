//go:build rdma && linux && cgo

package rdmacm

// This file has the verbs beyond Send, Write and Read: atomics, invalidation and immediate data.

import (
	"encoding/binary"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
)

// describeVerb finishes the request for one of the caller's transfers. It needs id.mu.
func (id *id) describeVerb(r *request, x *transfer) {
	switch op := x.op; {
	case op.Kind == cm.OpFetchAdd:
		r.operands(op.Operand, 0)
	case op.Kind == cm.OpCompareSwap:
		r.operands(op.Compare, op.Operand)
	case op.Info.Immediate:
		r.tell(uint32(binary.BigEndian.Uint64(op.Buf)))
	case op.Info.Invalidated:
		r.invalidate(op.Info.Key)
		r.fence() // or the key could end under an earlier Read or atomic that uses it
	}
	if x.kind.IsAtomic() && id.sends.reads > 0 {
		r.fence()
	}
}

// arrived acts on what a message in buf has done, and returns its length. After an error the
// connection must end. It needs id.mu.
func (id *id) arrived(c *completion, buf []byte) (n int, info cm.MessageInfo, err error) {
	n, info = min(c.bytes(), len(buf)), c.info(id.transport.kernelFlags)
	switch {
	case info.Invalidated:
		err = id.invalidated(info.Key)
	case info.Immediate && len(buf) < cm.ImmediateSize:
		err = cm.ErrTooLong
	case info.Immediate:
		n, err = cm.ImmediateSize, guard.Do(func() { binary.BigEndian.PutUint64(buf, uint64(c.immediate())) })
	}
	return n, info, err
}
