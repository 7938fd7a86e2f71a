//go:build rdma && linux && cgo

package rdmacm

/*
#cgo noescape next_event
#cgo nocallback next_event
#cgo noescape rdma_init_qp_attr
#cgo nocallback rdma_init_qp_attr
#include <arpa/inet.h>
#include <signal.h>
#include <string.h>
#include "libraries.h"

static void set_serial(struct rdma_cm_id *id, uintptr_t serial) { id->context = (void *)serial; }

// An address without the unions and byte order of a sockaddr. IPv4 is in its mapped form.
struct address { struct in6_addr ip; uint32_t zone; uint16_t port; };

static struct sockaddr *pack(struct address *a, struct sockaddr_in6 *out) {
	*out = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(a->port), .sin6_addr = a->ip, .sin6_scope_id = a->zone};
	if (IN6_IS_ADDR_V4MAPPED(&a->ip)) {
		struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(a->port)};
		memcpy(&v4.sin_addr, a->ip.s6_addr + 12, 4);
		memcpy(out, &v4, sizeof v4);
	}
	return (struct sockaddr *)out;
}

static struct address unpack(struct sockaddr_in *v4, struct sockaddr_in6 *v6) {
	if (v4->sin_family == AF_INET6)
		return (struct address){v6->sin6_addr, v6->sin6_scope_id, ntohs(v6->sin6_port)};
	struct address a = {.ip.s6_addr = {[10] = 0xff, [11] = 0xff}, .port = ntohs(v4->sin_port)};
	memcpy(a.ip.s6_addr + 12, &v4->sin_addr, 4);
	return a;
}

static struct address local_of(struct rdma_cm_id *id) { return unpack(&id->route.addr.src_sin, &id->route.addr.src_sin6); }

static int bind_to(struct rdma_cm_id *id, struct address a) {
	struct sockaddr_in6 s;
	return rdma_bind_addr(id, pack(&a, &s));
}

static int resolve_to(struct rdma_cm_id *id, struct address *from, struct address to, int timeout_ms) {
	struct sockaddr_in6 f, t;
	return rdma_resolve_addr(id, from ? pack(from, &f) : NULL, pack(&to, &t), timeout_ms);
}

static int connect_or_accept(struct rdma_cm_id *id, int accept, struct rdma_conn_param p, void *data) {
	p.private_data = data;
	return accept ? rdma_accept(id, &p) : rdma_connect(id, &p);
}

// A thread that reads an event of this id meanwhile does not use its channel: only a resolution's
// and an incoming request's do. Only SIGWINCH interrupts the call: see interrupt.go.
static int connect_through(struct rdma_cm_id *id, int fd, struct rdma_conn_param p, void *data) {
	struct rdma_event_channel own = {fd}, *shared = id->channel;
	sigset_t others, before;
	sigfillset(&others);
	sigdelset(&others, SIGWINCH);
	pthread_sigmask(SIG_SETMASK, &others, &before);
	id->channel = &own;
	int result = connect_or_accept(id, 0, p, data);
	id->channel = shared;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return result;
}

static struct rdma_cm_id *new_id(struct rdma_event_channel *channel, uintptr_t serial) {
	struct rdma_cm_id *id;
	return rdma_create_id(channel, &id, (void *)serial, RDMA_PS_TCP) ? NULL : id;
}

struct event {
	struct rdma_cm_id *id;
	struct ibv_device *device;
	uintptr_t serial;
	int kind, status;
	struct address local, remote;
	uint8_t reads_in, reads_out, data_len, data[UINT8_MAX];
};

static int next_event(struct rdma_event_channel *channel, struct event *out) {
	struct rdma_cm_event *e;
	if (rdma_get_cm_event(channel, &e))
		return -1;
	struct rdma_cm_id *id = e->id;
	struct rdma_conn_param *p = &e->param.conn;
	out->id = id;
	out->device = id->verbs ? id->verbs->device : NULL;
	out->serial = (uintptr_t)id->context;
	out->kind = e->event;
	out->status = e->status;
	out->local = local_of(id);
	out->remote = unpack(&id->route.addr.dst_sin, &id->route.addr.dst_sin6);
	out->reads_in = p->responder_resources;
	out->reads_out = p->initiator_depth;
	out->data_len = p->private_data_len;
	if (out->data_len)
		memcpy(out->data, p->private_data, out->data_len);
	rdma_ack_cm_event(e);
	return 0;
}
*/
import "C"

import (
	"bytes"
	"net/netip"
	"time"
	"unsafe"

	"github.com/wv/wv/internal/hostport"
)

// check is for a call that returns -1 and sets errno.
func check(call string, result C.int, errno error) error {
	if result == 0 {
		return nil
	}
	return failed(call, errno)
}

// forgetRemovedDevices makes librdmacm close the context that it keeps on a device
// that has gone. The removal of a software device waits for that.
func forgetRemovedDevices() {
	if list := C.rdma_get_devices(nil); list != nil {
		C.rdma_free_devices(list)
	}
}

type cmChannel struct{ c *C.struct_rdma_event_channel }

func newCMChannel() (cmChannel, error) {
	ch, errno := C.rdma_create_event_channel()
	if ch == nil {
		return cmChannel{}, failed("rdma_create_event_channel", errno)
	}
	return cmChannel{ch}, nil
}

func (ch cmChannel) fd() int { return int(ch.c.fd) }

func (ch cmChannel) close() error {
	C.rdma_destroy_event_channel(ch.c)
	return nil
}

type eventKind uint32

const (
	eventAddrResolved  eventKind = C.RDMA_CM_EVENT_ADDR_RESOLVED
	eventAddrError     eventKind = C.RDMA_CM_EVENT_ADDR_ERROR
	eventRouteResolved eventKind = C.RDMA_CM_EVENT_ROUTE_RESOLVED
	eventRouteError    eventKind = C.RDMA_CM_EVENT_ROUTE_ERROR
	eventRequest       eventKind = C.RDMA_CM_EVENT_CONNECT_REQUEST
	eventResponse      eventKind = C.RDMA_CM_EVENT_CONNECT_RESPONSE
	eventConnectError  eventKind = C.RDMA_CM_EVENT_CONNECT_ERROR
	eventUnreachable   eventKind = C.RDMA_CM_EVENT_UNREACHABLE
	eventRejected      eventKind = C.RDMA_CM_EVENT_REJECTED
	eventEstablished   eventKind = C.RDMA_CM_EVENT_ESTABLISHED
	eventDisconnected  eventKind = C.RDMA_CM_EVENT_DISCONNECTED
	eventRemoval       eventKind = C.RDMA_CM_EVENT_DEVICE_REMOVAL
	eventAddrChange    eventKind = C.RDMA_CM_EVENT_ADDR_CHANGE
	eventTimewaitExit  eventKind = C.RDMA_CM_EVENT_TIMEWAIT_EXIT
)

// event is a copy of an event, and outlives its id.
type event struct {
	kind   eventKind
	status int    // 0, a negated errno, or InfiniBand's reason for a reject
	serial serial // for a request, the listener's
	data   []byte
	reads  readDepths
	// Each is only as complete as the id was at this event.
	device        verbsDevice
	local, remote netip.AddrPort
	// request is the new id of an eventRequest, which the receiver must close.
	request cmID
}

// readDepths are how many Reads may be under way towards this side, and from it.
type readDepths struct{ in, out int }

// next returns an event that it has acknowledged, since closing an id waits for that.
func (ch cmChannel) next() (event, error) {
	var c C.struct_event
	if result, errno := C.next_event(ch.c, &c); result != 0 {
		return event{}, failed("rdma_get_cm_event", errno)
	}
	e := event{
		kind: eventKind(c.kind), status: int(c.status), serial: serial(c.serial),
		reads:  readDepths{in: int(c.reads_in), out: int(c.reads_out)},
		device: verbsDevice{c.device}, local: fromC(c.local), remote: fromC(c.remote),
	}
	if c.data_len > 0 {
		e.data = bytes.Clone(unsafe.Slice((*byte)(&c.data[0]), c.data_len))
	}
	if e.kind == eventRequest {
		e.request = cmID{c.id} // it has inherited the listener's serial number
	}
	return e, nil
}

func toC(a netip.AddrPort) (c C.struct_address) {
	*(*[16]byte)(unsafe.Pointer(&c.ip)) = a.Addr().As16()
	index, _ := hostport.ZoneIndex(a.Addr().Zone()) // the kernel refuses 0, for an interface that has gone
	c.port, c.zone = C.uint16_t(a.Port()), C.uint32_t(index)
	return c
}

// fromC leaves the zone out.
func fromC(c C.struct_address) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(*(*[16]byte)(unsafe.Pointer(&c.ip))).Unmap(), uint16(c.port))
}

// cmID never owns a queue pair. If it did, librdmacm would move that queue pair
// inside rdma_get_cm_event, on the event reader and unguarded against its destruction.
type cmID struct{ c *C.struct_rdma_cm_id }

func (ch cmChannel) newID(s serial) (cmID, error) {
	id, errno := C.new_id(ch.c, C.uintptr_t(s))
	if id == nil {
		return cmID{}, failed("rdma_create_id", errno)
	}
	return cmID{id}, nil
}

func (id cmID) exists() bool          { return id.c != nil }
func (id cmID) setSerial(s serial)    { C.set_serial(id.c, C.uintptr_t(s)) }
func (id cmID) local() netip.AddrPort { return fromC(C.local_of(id.c)) }

// device is the zero value until the id has an address that a device owns.
func (id cmID) device() verbsDevice {
	if id.c.verbs == nil {
		return verbsDevice{}
	}
	return verbsDevice{id.c.verbs.device}
}

// close also tells the peer, in the way that the handshake's state calls for.
func (id cmID) close() error {
	result, errno := C.rdma_destroy_id(id.c)
	return check("rdma_destroy_id", result, errno)
}

func (id cmID) setFamilies(f families) error {
	var only C.int
	if f == ownFamily {
		only = 1
	}
	result, errno := C.rdma_set_option(id.c, C.RDMA_OPTION_ID, C.RDMA_OPTION_ID_AFONLY, unsafe.Pointer(&only), C.sizeof_int)
	return check("rdma_set_option", result, errno)
}

func (id cmID) setTOS(tos uint8) error {
	result, errno := C.rdma_set_option(id.c, C.RDMA_OPTION_ID, C.RDMA_OPTION_ID_TOS, unsafe.Pointer(&tos), 1)
	return check("rdma_set_option", result, errno)
}

func (id cmID) bind(a netip.AddrPort) error {
	result, errno := C.bind_to(id.c, toC(a))
	return check("rdma_bind_addr", result, errno)
}

// listen asks for the longest backlog that the kernel allows by default.
func (id cmID) listen() error {
	result, errno := C.rdma_listen(id.c, 1024)
	return check("rdma_listen", result, errno)
}

// resolveAddr binds the id to from, unless it is bound already.
func (id cmID) resolveAddr(from, to netip.AddrPort, timeout time.Duration) error {
	var source *C.struct_address // the kernel's own wildcard also takes a link-local destination's zone
	if !from.Addr().IsUnspecified() {
		source = new(toC(from))
	}
	result, errno := C.resolve_to(id.c, source, toC(to), C.int(timeout.Milliseconds()))
	return check("rdma_resolve_addr", result, errno)
}

func (id cmID) resolveRoute() error {
	const timeoutMS = 10_000
	result, errno := C.rdma_resolve_route(id.c, timeoutMS)
	return check("rdma_resolve_route", result, errno)
}

// A message that finds no receive is repeated until it does.
const (
	rnrRetries = 7  // the code for no limit
	rnrTimer   = 12 // the code for 0.64 ms
)

// changeTo returns what takes the id's queue pair to a state. This side's own settings replace
// those of the request, which a server's kernel takes from its client.
func (id cmID) changeTo(state qpState, reads readDepths, t *transport) (c qpChange, err error) {
	c.attr.qp_state = uint32(state)
	result, errno := C.rdma_init_qp_attr(id.c, &c.attr, &c.mask)
	c.attr.max_dest_rd_atomic, c.attr.max_rd_atomic = C.uint8_t(reads.in), C.uint8_t(reads.out)
	c.attr.min_rnr_timer, c.attr.retry_cnt, c.attr.timeout = rnrTimer, retries, C.uint8_t(t.ackExponent)
	if t.ethernet && t.tos != 0 {
		c.attr.ah_attr.grh.traffic_class = C.uint8_t(t.tos)
	}
	return c, check("rdma_init_qp_attr", result, errno)
}

// path returns the port and the MTU of a change to qpReceiving.
func (c *qpChange) path() (port uint8, mtu int) {
	return uint8(c.attr.ah_attr.port_num), mtuBytes(c.attr.path_mtu)
}

// param gives the counts of retries that govern the peer's transfers.
func param(o offer) C.struct_rdma_conn_param {
	return C.struct_rdma_conn_param{
		qp_num: C.uint32_t(o.qp), private_data_len: C.uint8_t(len(o.data)), flow_control: 1,
		retry_count: retries, rnr_retry_count: rnrRetries,
		responder_resources: C.uint8_t(o.reads.in), initiator_depth: C.uint8_t(o.reads.out),
	}
}

func pointerTo(b []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(b)) }

func (id cmID) connect(o offer) error {
	result, errno := C.connect_or_accept(id.c, 0, param(o), pointerTo(o.data))
	return check("rdma_connect", result, errno)
}

func (id cmID) channelFD() int { return int(id.c.channel.fd) }

// connectThrough is connect with a duplicate of the channel's descriptor.
func (id cmID) connectThrough(fd int, o offer) error {
	result, errno := C.connect_through(id.c, C.int(fd), param(o), pointerTo(o.data))
	return check("rdma_connect", result, errno)
}

func (id cmID) accept(o offer) error {
	result, errno := C.connect_or_accept(id.c, 1, param(o), pointerTo(o.data))
	return check("rdma_accept", result, errno)
}

func (id cmID) establish() error {
	result, errno := C.rdma_establish(id.c)
	return check("rdma_establish", result, errno)
}

// notifyEstablished stands in for the handshake's last message, if that was lost.
func (id cmID) notifyEstablished() {
	C.rdma_notify(id.c, C.IBV_EVENT_COMM_EST) // fails if the message has come after all
}

func (id cmID) reject(data []byte) error {
	result, errno := C.rdma_reject(id.c, pointerTo(data), C.uint8_t(len(data)))
	return check("rdma_reject", result, errno)
}

// rejectAsUnsupported gives InfiniBand's reasonUnsupported, the only one besides
// reasonConsumer that a program may give.
func (id cmID) rejectAsUnsupported(data []byte) error {
	result, errno := C.rdma_reject_ece(id.c, pointerTo(data), C.uint8_t(len(data)))
	return check("rdma_reject_ece", result, errno)
}

func (id cmID) disconnect() error {
	result, errno := C.rdma_disconnect(id.c)
	return check("rdma_disconnect", result, errno)
}
