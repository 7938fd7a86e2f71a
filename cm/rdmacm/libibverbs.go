//go:build rdma && linux && cgo

package rdmacm

// This file, request.go, librdmacm.go and libraries.go hold all calls into C. C keeps no Go pointer:
// objects are known to it by serial number, and buffers by the address of pinned memory.

/*
#cgo noescape ibv_modify_qp
#cgo nocallback ibv_modify_qp
#include "libraries.h"

// These two are macros.
static int query_port(struct ibv_context *c, uint8_t port, struct ibv_port_attr *a) {
	return ibv_query_port(c, port, a);
}
static struct ibv_mr *reg_mr(struct ibv_pd *pd, uintptr_t addr, size_t n, unsigned access) {
	return ibv_reg_mr(pd, (void *)addr, n, access);
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_srq *srq, uintptr_t serial, struct ibv_qp_cap cap) {
	struct ibv_qp_init_attr a = {
		.qp_context = (void *)serial, .send_cq = cq, .recv_cq = cq, .srq = srq, .qp_type = IBV_QPT_RC, .cap = cap,
	};
	return ibv_create_qp(pd, &a);
}

static int qp_has_failed(struct ibv_qp *qp) {
	struct ibv_qp_attr a;
	struct ibv_qp_init_attr unused;
	return !ibv_query_qp(qp, &a, IBV_QP_STATE, &unused) && a.qp_state == IBV_QPS_ERR;
}

static int post_recv(struct ibv_qp *qp, uint64_t tag, struct ibv_sge first, struct ibv_sge second, int sges) {
	struct ibv_sge list[] = {first, second};
	struct ibv_recv_wr *bad, wr = {.wr_id = tag, .sg_list = list, .num_sge = sges};
	return ibv_post_recv(qp, &wr, &bad);
}

static int post_srq_recv(struct ibv_srq *srq, uint64_t tag, struct ibv_sge sge) {
	struct ibv_recv_wr *bad, wr = {.wr_id = tag, .sg_list = &sge, .num_sge = 1};
	return ibv_post_srq_recv(srq, &wr, &bad);
}

static struct ibv_cq *next_cq(struct ibv_comp_channel *channel) {
	struct ibv_cq *cq;
	void *unused;
	if (ibv_get_cq_event(channel, &cq, &unused))
		return NULL;
	ibv_ack_cq_events(cq, 1);
	return cq;
}

static int next_async(struct ibv_context *c, uintptr_t *serial) {
	struct ibv_async_event e;
	if (ibv_get_async_event(c, &e))
		return -1;
	switch (e.event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		*serial = (uintptr_t)e.element.qp->qp_context;
	default:
		break;
	}
	ibv_ack_async_event(&e);
	return e.event_type;
}
*/
import "C"

import (
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"syscall"
	"unsafe"

	"github.com/wv/wv/cm"
)

// failed returns the error of a call that has failed and should have set errno.
func failed(call string, errno error) error {
	return os.NewSyscallError(call, cmp.Or(errno, error(syscall.EIO)))
}

// returned is for a call whose result is an errno, which some providers negate.
func returned(call string, result C.int) error {
	if result == 0 {
		return nil
	}
	return os.NewSyscallError(call, syscall.Errno(max(result, -result)))
}

// verbsDevice is the same value for one device throughout the process.
type verbsDevice struct{ c *C.struct_ibv_device }

// eachDevice calls f with each device, which stays valid only if f opens it.
func eachDevice(f func(verbsDevice)) error {
	if err := loadLibraries(); err != nil {
		return err
	}
	var n C.int
	list, errno := C.ibv_get_device_list(&n)
	if list == nil {
		return failed("ibv_get_device_list", errno)
	}
	defer C.ibv_free_device_list(list)
	for _, d := range unsafe.Slice(list, n) {
		f(verbsDevice{d})
	}
	return nil
}

func (d verbsDevice) name() string { return C.GoString(C.ibv_get_device_name(d.c)) }

func (d verbsDevice) iwarp() bool { return d.c != nil && d.c.transport_type == C.IBV_TRANSPORT_IWARP }

func (d verbsDevice) open() (verbsContext, error) {
	c, errno := C.ibv_open_device(d.c)
	if c == nil {
		return verbsContext{}, failed("ibv_open_device", errno)
	}
	return verbsContext{c}, nil
}

type verbsContext struct{ c *C.struct_ibv_context }

func (c verbsContext) device() verbsDevice { return verbsDevice{c.c.device} }
func (c verbsContext) vectors() int        { return int(c.c.num_comp_vectors) }
func (c verbsContext) asyncFD() int        { return int(c.c.async_fd) }
func (c verbsContext) close() error        { return returned("ibv_close_device", C.ibv_close_device(c.c)) }

// attributes are what the transport needs to know of a device.
type attributes struct {
	quirks
	iwarp, ethernet   bool
	active            bool // a port is
	maxWork, maxCQ    int
	maxMessage        int
	maxBuffers        int
	maxShared         int // receives in a shared queue, or 0 if there are none
	readsIn, readsOut int

	windows, invalidates, atomics bool // windows are of type 2
}

func (c verbsContext) query() (attributes, error) {
	var d C.struct_ibv_device_attr
	if err := returned("ibv_query_device", C.ibv_query_device(c.c, &d)); err != nil {
		return attributes{}, err
	}
	a := attributes{
		iwarp: c.device().iwarp(), quirks: quirksByVendor[uint32(d.vendor_id)],
		maxWork: int(d.max_qp_wr), maxCQ: int(d.max_cqe), maxMessage: maxMessage, maxBuffers: min(int(d.max_sge), maxBuffers),
		readsIn: int(d.max_qp_rd_atom), readsOut: int(d.max_qp_init_rd_atom),
		windows:     d.device_cap_flags&(C.IBV_DEVICE_MEM_WINDOW_TYPE_2A|C.IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0,
		invalidates: d.device_cap_flags&C.IBV_DEVICE_MEM_MGT_EXTENSIONS != 0, atomics: d.atomic_cap != C.IBV_ATOMIC_NONE,
	}
	if d.max_srq > 0 {
		a.maxShared = int(d.max_srq_wr)
	}
	for i := range d.phys_port_cnt {
		var p C.struct_ibv_port_attr
		if err := returned("ibv_query_port", C.query_port(c.c, i+1, &p)); err != nil {
			return attributes{}, err
		}
		a.active = a.active || p.state == C.IBV_PORT_ACTIVE
		a.ethernet = p.link_layer == C.IBV_LINK_LAYER_ETHERNET
		if p.max_msg_sz != 0 {
			a.maxMessage = int(min(uint32(a.maxMessage), uint32(p.max_msg_sz)))
		}
	}
	return a, nil
}

func (c verbsContext) activeMTU(port uint8) (int, error) {
	var p C.struct_ibv_port_attr
	err := returned("ibv_query_port", C.query_port(c.c, C.uint8_t(port), &p))
	return mtuBytes(p.active_mtu), err
}

func mtuBytes(code uint32) int { return 128 << code }

type asyncKind int

const (
	asyncQPFatal     asyncKind = C.IBV_EVENT_QP_FATAL
	asyncBadRequest  asyncKind = C.IBV_EVENT_QP_REQ_ERR
	asyncBadAccess   asyncKind = C.IBV_EVENT_QP_ACCESS_ERR
	asyncFirstPacket asyncKind = C.IBV_EVENT_COMM_EST
	asyncLastWQE     asyncKind = C.IBV_EVENT_QP_LAST_WQE_REACHED
	asyncSRQFailed   asyncKind = C.IBV_EVENT_SRQ_ERR
	asyncCQFailed    asyncKind = C.IBV_EVENT_CQ_ERR
	asyncDeviceFatal asyncKind = C.IBV_EVENT_DEVICE_FATAL
)

// nextAsync returns an acknowledged event, and its queue pair's serial number or 0.
func (c verbsContext) nextAsync() (asyncKind, serial, error) {
	var s C.uintptr_t
	kind, errno := C.next_async(c.c, &s)
	if kind < 0 {
		return 0, 0, failed("ibv_get_async_event", errno)
	}
	return asyncKind(kind), serial(s), nil
}

type verbsPD struct{ c *C.struct_ibv_pd }

func (c verbsContext) newPD() (verbsPD, error) {
	pd, errno := C.ibv_alloc_pd(c.c)
	if pd == nil {
		return verbsPD{}, failed("ibv_alloc_pd", errno)
	}
	return verbsPD{pd}, nil
}

func (pd verbsPD) close() error { return returned("ibv_dealloc_pd", C.ibv_dealloc_pd(pd.c)) }

type verbsMR struct{ c *C.struct_ibv_mr }

func addressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// rights are the access flags of a memory region or window.
type rights C.unsigned

const (
	mayWriteLocally rights = C.IBV_ACCESS_LOCAL_WRITE
	mayBindWindows  rights = C.IBV_ACCESS_MW_BIND
)

func rightsOf(access cm.Access) (r rights) {
	if access&cm.RemoteRead != 0 {
		r |= C.IBV_ACCESS_REMOTE_READ
	}
	if access&cm.RemoteWrite != 0 {
		r |= C.IBV_ACCESS_REMOTE_WRITE
	}
	if access&cm.RemoteAtomic != 0 {
		r |= C.IBV_ACCESS_REMOTE_ATOMIC
	}
	return r
}

// register takes memory that cannot move.
func (pd verbsPD) register(b []byte, r rights) (verbsMR, error) {
	mr, errno := C.reg_mr(pd.c, C.uintptr_t(addressOf(b)), C.size_t(len(b)), C.unsigned(r))
	if mr == nil {
		return verbsMR{}, failed("ibv_reg_mr", errno)
	}
	return verbsMR{mr}, nil
}

func (mr verbsMR) keys() (local, remote uint32) { return uint32(mr.c.lkey), uint32(mr.c.rkey) }
func (mr verbsMR) close() error                 { return returned("ibv_dereg_mr", C.ibv_dereg_mr(mr.c)) }

// verbsMW is a memory window of type 2, which works only through the queue pair that binds it.
type verbsMW struct{ c *C.struct_ibv_mw }

func (pd verbsPD) newMW() (verbsMW, error) {
	mw, errno := C.ibv_alloc_mw(pd.c, C.IBV_MW_TYPE_2)
	if mw == nil {
		return verbsMW{}, failed("ibv_alloc_mw", errno)
	}
	return verbsMW{mw}, nil
}

// nextKey returns the key to bind it with.
func (mw verbsMW) nextKey() uint32 { return uint32(C.ibv_inc_rkey(mw.c.rkey)) }
func (mw verbsMW) close() error    { return returned("ibv_dealloc_mw", C.ibv_dealloc_mw(mw.c)) }

// verbsChannel tells which completion queues have news.
type verbsChannel struct{ c *C.struct_ibv_comp_channel }

func (c verbsContext) newChannel() (verbsChannel, error) {
	ch, errno := C.ibv_create_comp_channel(c.c)
	if ch == nil {
		return verbsChannel{}, failed("ibv_create_comp_channel", errno)
	}
	return verbsChannel{ch}, nil
}

func (ch verbsChannel) fd() int { return int(ch.c.fd) }

// close always closes the descriptor. The library keeps it while the channel has a
// queue, and may fail to destroy the queues of a removed device.
func (ch verbsChannel) close() error {
	err := returned("ibv_destroy_comp_channel", C.ibv_destroy_comp_channel(ch.c))
	if err != nil {
		_ = syscall.Close(ch.fd()) // nothing was written
	}
	return err
}

// next returns a queue whose notification it has acknowledged.
func (ch verbsChannel) next() (verbsCQ, error) {
	cq, errno := C.next_cq(ch.c)
	if cq == nil && errors.Is(errno, syscall.EAGAIN) {
		return verbsCQ{}, errno // which ends every wake-up of a reader, and so must not allocate
	}
	if cq == nil {
		return verbsCQ{}, failed("ibv_get_cq_event", errno)
	}
	return verbsCQ{cq}, nil
}

type verbsCQ struct{ c *C.struct_ibv_cq }

func (ch verbsChannel) newCQ(size, vector int) (verbsCQ, error) {
	cq, errno := C.ibv_create_cq(ch.c.context, C.int(size), nil, ch.c, C.int(vector))
	if cq == nil {
		return verbsCQ{}, failed("ibv_create_cq", errno)
	}
	return verbsCQ{cq}, nil
}

// arm asks for one notification, of the next completion.
func (cq verbsCQ) arm() error   { return returned("ibv_req_notify_cq", C.ibv_req_notify_cq(cq.c, 0)) }
func (cq verbsCQ) close() error { return returned("ibv_destroy_cq", C.ibv_destroy_cq(cq.c)) }

type completion C.struct_ibv_wc

func (c *completion) tag() tag           { return tag(c.wr_id) }
func (c *completion) result() workStatus { return workStatus(c.status) }
func (c *completion) qpNumber() uint32   { return uint32(c.qp_num) }
func (c *completion) bytes() int         { return int(c.byte_len) }

// info is for a receive that has succeeded.
func (c *completion) info(kernelFlags bool) (info cm.MessageInfo) {
	if c.wc_flags&C.IBV_WC_WITH_INV != 0 || kernelFlags && c.wc_flags&C.IBV_WC_IP_CSUM_OK != 0 {
		info.Invalidated, info.Key = true, binary.NativeEndian.Uint32(c.anon0[:])
	}
	info.Immediate = c.opcode == C.IBV_WC_RECV_RDMA_WITH_IMM
	return info
}

func (c *completion) immediate() uint32 { return binary.BigEndian.Uint32(c.anon0[:]) }

// poll fills the start of batch, and returns that part.
func (cq verbsCQ) poll(batch []completion) ([]completion, error) {
	n := C.ibv_poll_cq(cq.c, C.int(len(batch)), (*C.struct_ibv_wc)(&batch[0]))
	if n < 0 {
		return nil, failed("ibv_poll_cq", nil)
	}
	return batch[:n], nil
}

type workStatus uint32

const (
	workDone            workStatus = C.IBV_WC_SUCCESS
	workFlushed         workStatus = C.IBV_WC_WR_FLUSH_ERR
	workLocalLength     workStatus = C.IBV_WC_LOC_LEN_ERR
	workLocalOperation  workStatus = C.IBV_WC_LOC_QP_OP_ERR
	workLocalAccess     workStatus = C.IBV_WC_LOC_ACCESS_ERR
	workRemoteAccess    workStatus = C.IBV_WC_REM_ACCESS_ERR
	workRemoteInvalid   workStatus = C.IBV_WC_REM_INV_REQ_ERR
	workRemoteOperation workStatus = C.IBV_WC_REM_OP_ERR
	workNoReceive       workStatus = C.IBV_WC_RNR_RETRY_EXC_ERR
	workNoAnswer        workStatus = C.IBV_WC_RETRY_EXC_ERR
)

func (s workStatus) String() string { return C.GoString(C.ibv_wc_status_str(uint32(s))) }

type verbsSRQ struct{ c *C.struct_ibv_srq }

func (pd verbsPD) newSRQ(depth int) (verbsSRQ, error) {
	srq, errno := C.ibv_create_srq(pd.c, &C.struct_ibv_srq_init_attr{attr: C.struct_ibv_srq_attr{max_wr: C.uint32_t(depth), max_sge: 1}})
	if srq == nil {
		return verbsSRQ{}, failed("ibv_create_srq", errno)
	}
	return verbsSRQ{srq}, nil
}

func (srq verbsSRQ) post(t tag, b []byte, key uint32) error {
	return returned("ibv_post_srq_recv", C.post_srq_recv(srq.c, C.uint64_t(t), sgeOf(b, key)))
}

func (srq verbsSRQ) close() error { return returned("ibv_destroy_srq", C.ibv_destroy_srq(srq.c)) }

type verbsQP struct{ c *C.struct_ibv_qp }

// qpSize is what a queue pair has room for. The last three are for each transfer.
type qpSize struct{ sends, recvs, sendBuffers, recvBuffers, inline int }

// newQP ignores size.recvs unless srq is the zero value.
func (pd verbsPD) newQP(cq verbsCQ, srq verbsSRQ, s serial, size qpSize) (verbsQP, error) {
	if srq.c != nil {
		size.recvs = 0
	}
	qp, errno := C.create_qp(pd.c, cq.c, srq.c, C.uintptr_t(s), C.struct_ibv_qp_cap{
		max_send_wr: C.uint32_t(size.sends), max_send_sge: C.uint32_t(size.sendBuffers), max_inline_data: C.uint32_t(size.inline),
		max_recv_wr: C.uint32_t(size.recvs), max_recv_sge: C.uint32_t(size.recvBuffers),
	})
	if qp == nil {
		return verbsQP{}, failed("ibv_create_qp", errno)
	}
	return verbsQP{qp}, nil
}

func (qp verbsQP) exists() bool   { return qp.c != nil }
func (qp verbsQP) number() uint32 { return uint32(qp.c.qp_num) }
func (qp verbsQP) close() error   { return returned("ibv_destroy_qp", C.ibv_destroy_qp(qp.c)) }

type qpState uint32

const (
	qpInit      qpState = C.IBV_QPS_INIT
	qpReceiving qpState = C.IBV_QPS_RTR
	qpSending   qpState = C.IBV_QPS_RTS
)

// qpChange is a move to another state.
type qpChange struct {
	attr C.struct_ibv_qp_attr
	mask C.int
}

func (qp verbsQP) modify(c *qpChange) error {
	return returned("ibv_modify_qp", C.ibv_modify_qp(qp.c, &c.attr, c.mask))
}

// halted reports whether the queue pair is in the error state. siw does not say.
func (qp verbsQP) halted() bool { return C.qp_has_failed(qp.c) != 0 }

// halt moves the queue pair to the error state.
func (qp verbsQP) halt() error {
	return qp.modify(&qpChange{attr: C.struct_ibv_qp_attr{qp_state: C.IBV_QPS_ERR}, mask: C.IBV_QP_STATE})
}

// work is a request to a queue pair.
type work struct {
	kind   cm.OpKind
	buf    []byte // registered under key
	key    uint32
	remote cm.Remote
}

func sgeOf(b []byte, key uint32) C.struct_ibv_sge {
	if len(b) == 0 {
		return C.struct_ibv_sge{}
	}
	return C.struct_ibv_sge{addr: C.uint64_t(addressOf(b)), length: C.uint32_t(len(b)), lkey: C.uint32_t(key)}
}

// postRecv lists an empty buffer only if listEmpty is set.
func (qp verbsQP) postRecv(t tag, x *transfer, listEmpty bool) error {
	first, second := sgeOf(x.buf, x.key), C.struct_ibv_sge{}
	if x.bouncesHead {
		first, second = sgeOf(x.bounce.bytes, x.bounce.key), sgeOf(x.buf[len(x.bounce.bytes):], x.key)
	}
	var sges C.int
	switch {
	case second.length > 0:
		sges = 2
	case first.length > 0, listEmpty:
		sges = 1
	}
	return returned("ibv_post_recv", C.post_recv(qp.c, C.uint64_t(t), first, second, sges))
}
