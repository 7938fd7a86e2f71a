//go:build rdma && linux && cgo

package rdmacm

// This file has all that the package knows of particular drivers. Other files ask for a quirk, and
// never for a vendor. The rows of NICs come from their source in rdma-core 65 and Linux 6.12.

import (
	"math"
	"syscall"
)

// The vendor ids that devices report.
const (
	alibabaVendor     = 0x1ded   // erdma
	broadcomVendor    = 0x14e4   // bnxt_re
	chelsioVendor     = 0x1425   // cxgb4
	emulexVendor      = 0x10df   // ocrdma
	huaweiVendor      = 0x19e5   // hns
	intelVendor       = 0x8086   // irdma
	mellanoxVendor    = 0x0002c9 // mlx4 and mlx5, whose firmware gives the IEEE's number
	mellanoxPCIVendor = 0x15b3   // in case it gives this one
	pensandoVendor    = 0x1dd8   // ionic
	qlogicVendor      = 0x1077   // qedr
	vmwareVendor      = 0x15ad   // vmw_pvrdma
	rxeVendor         = 0xffffff // the kernel's software RoCE
	siwVendor         = 0x626d74 // the kernel's software iWARP
)

// never stands for a release in the table.
const never = math.MaxInt

var connectX = quirks{takesInline: true, maxWindow: 1 << 31, pollCopies: 64}

var quirksByVendor = map[uint32]quirks{
	alibabaVendor:     {takesInline: true, invalidatesSince: 60, replyHidesDepths: true},
	broadcomVendor:    {takesInline: true, invalidatesSince: 47, losesSlots: true},
	chelsioVendor:     {takesInline: true, fusesPairs: true, postFailsOnClose: true},
	emulexVendor:      {takesInline: true, invalidatesSince: never},
	huaweiVendor:      {takesInline: true, pollCopies: 64},
	mellanoxVendor:    connectX,
	mellanoxPCIVendor: connectX,
	pensandoVendor:    {takesInline: true},
	qlogicVendor:      {takesInline: true},
	vmwareVendor:      {invalidatesSince: never},
	intelVendor: {
		takesInline: true,
		// ECONNRESET stands for no listener, a timeout or a reset, which may follow the request.
		rejectErrno: syscall.ECONNREFUSED,
	},
	rxeVendor: {
		takesInline:   true,
		losesSlots:    true,
		keepsSlotsOn:  6_001, // 6.12 loses them, and a distribution's older kernel may have that driver
		slotReturn:    afterSoftIRQs,
		looseWindows:  true,
		silentRefusal: true,
		acksBadKey:    true,
		kernelFlags:   true,
	},
	siwVendor: {
		takesInline:      true,
		hostTCP:          true,
		racyHandshake:    true,
		rejectErrno:      syscall.ECONNRESET, // which a closed socket gives too
		badReplyErrno:    syscall.ECONNREFUSED,
		listsEmptyBuffer: true,
		readsNeedPacing:  true,
		leastLent:        4096, // the smallest page
		postFailsOnClose: true,
		closeLooksFaulty: true,
		slotReturn:       insideHalt,
		placesInSoftIRQ:  true,
		// Its library takes a queue that starts at page 144 of its context for a failed
		// one. A first completion queue of this size covers that page.
		firstQueueSize: 1 << 15,
	},
}

// quirks are how a driver differs from what verbs promise, or leave open. The zero value is for a
// driver of which nothing is known.
type quirks struct {
	// What is offered.

	// takesInline says that the library copies inline data, or refuses a queue pair that asks for it.
	// Others may accept any size and then ignore the flag, as mana's does.
	takesInline bool
	// invalidatesSince is the first release of rdma-core whose library takes a Send with Invalidate.
	invalidatesSince int
	// losesSlots says that the slot of a message that is cut off gets no completion. Nothing tells that
	// slot from one that another connection is still filling, so it can never be used again, and the
	// device gets no pools.
	losesSlots bool
	// keepsSlotsOn, unless it is 0, is the one release of Linux that is known to be an exception. See [releases].
	keepsSlotsOn int
	// maxWindow, unless it is 0, is the most bytes that the library binds a window to.
	maxWindow uint64

	// Handshakes.

	// hostTCP says that connections are sockets of the kernel's own TCP. They share its ports,
	// rdma_connect waits until TCP has connected, and only its table of sockets shows a dead peer.
	hostTCP bool
	// racyHandshake says that data right behind the reply fails the connection or lies unread. See siw.go.
	racyHandshake bool
	// replyHidesDepths says that a reply's event has read depths of 0, whatever the peer accepts.
	replyHidesDepths bool
	// rejectErrno is the status of an iWARP reject, where one without data can be told from other
	// failures. badReplyErrno is that of a reply which the device cannot use.
	rejectErrno, badReplyErrno syscall.Errno

	// Work requests.

	// listsEmptyBuffer says that an empty transfer must list a buffer. Other devices must get
	// none, since to some a length of 0 means 2 GiB.
	listsEmptyBuffer bool
	// readsNeedPacing says that the device must not be given what would wait for a Read. See [id.awaitsReads].
	readsNeedPacing bool
	// leastLent, unless it is 0, is the shortest unsignalled transfer whose pages the device lends
	// to TCP, which may still be sending them when a later transfer completes.
	leastLent int
	// fusesPairs says that the library may turn a post of exactly two requests, a Write and a Send,
	// into one, which ignores the Write's inline data and the Send's fence.
	fusesPairs bool
	// postFailsOnClose says that a post fails while the connection closes, even in order. An event follows.
	postFailsOnClose bool

	// Completions and events.

	// closeLooksFaulty says that a peer's close during a transfer gives an operation error and a fatal event.
	closeLooksFaulty bool
	// silentRefusal says that the device stops a queue pair with no event when it refuses a peer
	// access, and blames the receive for a key that it cannot invalidate.
	silentRefusal bool
	// acksBadKey says that the device acknowledges a Send whose key it cannot invalidate, before it
	// stops the queue pair. An empty Write behind the Send would go unanswered, but so would one to
	// a peer that has taken the message and disconnected, so it would raise false alarms.
	acksBadKey bool
	// kernelFlags says that a completion has the kernel's flag for an invalidation, whose bit
	// libibverbs has given to a checksum.
	kernelFlags bool
	// pollCopies is the longest message that the library itself copies into its receive, inside
	// ibv_poll_cq. A fault there would end the process, so a receive starts in a bounce buffer.
	pollCopies int
	// slotReturn says when a halted queue pair has completed the pool's slots that it took.
	slotReturn slotReturn
	// firstQueueSize, unless it is 0, replaces the usual size of the first completion queue.
	firstQueueSize int

	// Memory.

	// looseWindows says that the device checks a peer's range against the region and not the
	// window, and that only the end of a region waits for a packet that is being placed.
	looseWindows bool
	// placesInSoftIRQ says that the device may still be copying a segment into a region that has ended.
	placesInSoftIRQ bool
}

type slotReturn uint8

const (
	atLastWQE  slotReturn = iota // when it raises that event
	insideHalt                   // when the call that halts it returns
	// afterSoftIRQs is for a device that leaves it to a tasklet, which does nothing once the
	// queue pair's destruction has begun.
	afterSoftIRQs
)
