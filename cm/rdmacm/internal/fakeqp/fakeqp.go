//go:build rdma && linux && cgo

// Package fakeqp stands in for a NIC's library in tests, which cannot use cgo themselves. Its
// queue pair records the work requests that it is given, and does nothing else.
package fakeqp

/*
#include <stddef.h>
#include <stdlib.h>
#include <infiniband/verbs.h>

enum { max_requests = 64, max_buffers = 4 };

struct seen {
	int call, count;
	unsigned opcode, flags, key;
	struct ibv_sge buffers[max_buffers];
};

struct fake {
	struct ibv_qp qp;
	struct ibv_context context;
	struct ibv_pd pd;
	struct ibv_mw mw;
	int result, calls, n;
	struct seen seen[max_requests];
};

// As some libraries do, it reads the first element of a list whatever its length.
static struct seen *record(struct fake *f, struct ibv_sge *list, int count) {
	if (f->n == max_requests || count > max_buffers)
		abort();
	struct seen *s = &f->seen[f->n++];
	*s = (struct seen){.call = f->calls, .count = count};
	for (int i = 0; i == 0 || i < count; i++)
		s->buffers[i] = list[i];
	return s;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
	struct fake *f = (struct fake *)qp;
	for (; wr; wr = wr->next) {
		struct seen *s = record(f, wr->sg_list, wr->num_sge);
		s->opcode = wr->opcode;
		s->flags = wr->send_flags;
		s->key = wr->wr.rdma.rkey;
	}
	f->calls++;
	return f->result;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
	struct fake *f = (struct fake *)qp;
	record(f, wr->sg_list, wr->num_sge);
	f->calls++;
	return f->result;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type) {
	return &((struct fake *)((char *)pd - offsetof(struct fake, pd)))->mw;
}

static int dealloc_mw(struct ibv_mw *mw) { return 0; }

static void add_windows(struct fake *f) {
	f->context.ops.alloc_mw = alloc_mw;
	f->context.ops.dealloc_mw = dealloc_mw;
}

static struct fake *new_fake(void) {
	struct fake *f = calloc(1, sizeof *f);
	f->qp.context = f->pd.context = f->mw.context = &f->context;
	f->context.ops.post_send = post_send;
	f->context.ops.post_recv = post_recv;
	return f;
}
*/
import "C"

import (
	"syscall"
	"unsafe"
)

// QP takes up to 64 work requests.
type QP struct{ c *C.struct_fake }

// New returns a queue pair that the caller must free.
func New() QP { return QP{C.new_fake()} }

// Free releases it.
func (qp QP) Free() { C.free(qp.Pointer()) }

// Pointer returns its struct ibv_qp.
func (qp QP) Pointer() unsafe.Pointer { return unsafe.Pointer(qp.c) }

// Domain returns its struct ibv_pd, which has no memory windows until AddWindows.
func (qp QP) Domain() unsafe.Pointer { return unsafe.Pointer(&qp.c.pd) }

// AddWindows lets the domain allocate a memory window.
func (qp QP) AddWindows() { C.add_windows(qp.c) }

// Refuse makes every later post fail.
func (qp QP) Refuse(errno syscall.Errno) { qp.c.result = C.int(errno) }

// Request is a work request.
type Request struct {
	Call         int // how many posts came before the one that brought it
	Read, Inline bool
	RemoteKey    uint32
	Buffers      []Buffer
	First        Buffer // what lies at the start of Buffers, even if there are none
}

// Buffer is an element of a work request's list.
type Buffer struct {
	Addr     uint64
	Len, Key uint32
}

// Requests returns all that have been posted, oldest first.
func (qp QP) Requests() (all []Request) {
	for _, s := range qp.c.seen[:qp.c.n] {
		r := Request{
			Call: int(s.call), Read: s.opcode == C.IBV_WR_RDMA_READ, Inline: s.flags&C.IBV_SEND_INLINE != 0,
			RemoteKey: uint32(s.key), First: bufferOf(s.buffers[0]),
		}
		for _, b := range s.buffers[:s.count] {
			r.Buffers = append(r.Buffers, bufferOf(b))
		}
		all = append(all, r)
	}
	return all
}

func bufferOf(e C.struct_ibv_sge) Buffer {
	return Buffer{Addr: uint64(e.addr), Len: uint32(e.length), Key: uint32(e.lkey)}
}
