//go:build rdma && linux && cgo

package rdmacm

/*
#include <arpa/inet.h>
#include "libraries.h"

enum { max_chain = 32, max_buffers = 4, max_inline = 64 };

// A send work request with no pointers to Go's memory. If it is inline, its one buffer is data.
struct request {
	uint64_t tag, addr;
	uint32_t key, opcode, flags, sges;
	struct ibv_sge sge[max_buffers];
	uint8_t data[max_inline];
	uint32_t immediate;
	uint64_t compare_add, swap;
	struct ibv_mw *mw;
	struct ibv_mw_bind_info bind;
};

static int post_send(struct ibv_qp *qp, struct request *r, int n) {
	struct ibv_send_wr *bad, chain[max_chain], *wr = chain;
	for (int i = 0; i < n; i++, r++, wr++) {
		if (r->flags & IBV_SEND_INLINE)
			r->sge[0].addr = (uintptr_t)r->data;
		*wr = (struct ibv_send_wr){
			.wr_id = r->tag, .next = i + 1 < n ? wr + 1 : NULL, .sg_list = r->sge, .num_sge = r->sges,
			.opcode = r->opcode, .send_flags = r->flags, .wr.rdma = {.remote_addr = r->addr, .rkey = r->key},
		};
		switch (r->opcode) {
		case IBV_WR_SEND_WITH_INV: // siw's library takes the key from wr.rdma
			wr->invalidate_rkey = r->key;
			break;
		case IBV_WR_RDMA_WRITE_WITH_IMM:
			wr->imm_data = htonl(r->immediate);
			break;
		case IBV_WR_ATOMIC_FETCH_AND_ADD:
		case IBV_WR_ATOMIC_CMP_AND_SWP:
			wr->wr.atomic = (__typeof__(wr->wr.atomic)){r->addr, r->compare_add, r->swap, r->key};
			break;
		case IBV_WR_BIND_MW:
			wr->bind_mw = (__typeof__(wr->bind_mw)){r->mw, r->key, r->bind};
			break;
		}
	}
	return ibv_post_send(qp, chain, &bad);
}
*/
import "C"

import (
	"unsafe"

	"github.com/wv/wv/cm"
)

const (
	maxChain   = C.max_chain
	maxBuffers = C.max_buffers
	maxInline  = C.max_inline
)

// request is a transfer for the send queue, as the device is given it.
type request C.struct_request

var opcodes = [...]C.uint32_t{
	cm.OpSend: C.IBV_WR_SEND, cm.OpWrite: C.IBV_WR_RDMA_WRITE, cm.OpRead: C.IBV_WR_RDMA_READ,
	cm.OpFetchAdd: C.IBV_WR_ATOMIC_FETCH_AND_ADD, cm.OpCompareSwap: C.IBV_WR_ATOMIC_CMP_AND_SWP,
}

// reset leaves the request unsignalled, and with no buffer. It clears the first element of the list,
// since some libraries read that even if the list is empty, and would move an earlier transfer's bytes.
func (r *request) reset(t tag, kind cm.OpKind, remote cm.Remote) {
	r.tag, r.opcode, r.flags, r.sges = C.uint64_t(t), opcodes[kind], 0, 0
	r.addr, r.key = C.uint64_t(remote.Addr), C.uint32_t(remote.Key)
	r.sge[0] = C.struct_ibv_sge{}
}

func (r *request) signal() { r.flags |= C.IBV_SEND_SIGNALED }

// fence has the device finish earlier Reads and atomics before it starts this request.
func (r *request) fence() { r.flags |= C.IBV_SEND_FENCE }

// add lists one more of at most maxBuffers.
func (r *request) add(b []byte, key uint32) {
	r.sge[r.sges] = sgeOf(b, key)
	r.sges++
}

// inline gives the request n bytes of its own, at most maxInline, for the caller to fill.
func (r *request) inline(n int) []byte {
	r.flags |= C.IBV_SEND_INLINE
	r.sge[0], r.sges = C.struct_ibv_sge{length: C.uint32_t(n)}, 1
	return (*[maxInline]byte)(unsafe.Pointer(&r.data))[:n]
}

// useEmptyKeys is for an empty Write or Read on iWARP. Nobody may check its keys (RFC 5041 section
// 5.2), but some NICs treat key 0 specially, and drivers avoid it in their own empty transfers.
func (r *request) useEmptyKeys() {
	const emptyKey = 1
	r.addr, r.key = 0, emptyKey
	if r.opcode == C.IBV_WR_RDMA_READ {
		r.sge[0].lkey = emptyKey // which the answer carries
	}
}

func (r *request) invalidate(key uint32) { r.opcode, r.key = C.IBV_WR_SEND_WITH_INV, C.uint32_t(key) }

// tell makes it an empty Write with immediate data.
func (r *request) tell(immediate uint32) {
	r.opcode, r.immediate = C.IBV_WR_RDMA_WRITE_WITH_IMM, C.uint32_t(immediate)
}

func (r *request) operands(compareOrAdd, swap uint64) {
	r.compare_add, r.swap = C.uint64_t(compareOrAdd), C.uint64_t(swap)
}

// bindWindow replaces the request by a signalled one that binds w.
func (r *request) bindWindow(t tag, w *window) {
	r.reset(t, cm.OpSend, w.remote)
	r.opcode, r.mw = C.IBV_WR_BIND_MW, w.verbs.c
	r.bind = C.struct_ibv_mw_bind_info{
		mr: w.memory.mr.c, addr: r.addr, length: C.uint64_t(w.remote.Len), mw_access_flags: C.unsigned(rightsOf(w.access)),
	}
	r.signal()
}

// postSend takes from 1 to maxChain requests, and rings the doorbell once. After an error the
// device may have any of them.
func (qp verbsQP) postSend(chain []request) error {
	return returned("ibv_post_send", C.post_send(qp.c, (*C.struct_request)(&chain[0]), C.int(len(chain))))
}
