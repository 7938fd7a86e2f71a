//go:build rdma && linux && cgo

package rdmacm

// This file has all that the package knows of particular drivers. Other files ask for a quirk, and
// never for a vendor. The rows of NICs come from their source in rdma-core 65 and Linux 6.12.

import "syscall"

// The vendor ids that devices report.
const (
	intelVendor = 0x8086   // irdma
	rxeVendor   = 0xffffff // the kernel's software RoCE
	siwVendor   = 0x626d74 // the kernel's software iWARP
)

var quirksByVendor = map[uint32]quirks{
	intelVendor: {
		// ECONNRESET stands for no listener, a timeout or a reset, which may follow the request.
		rejectErrno: syscall.ECONNREFUSED,
	},
	rxeVendor: {
		slotReturn:    afterSoftIRQs,
		looseWindows:  true,
		silentRefusal: true,
		kernelFlags:   true,
	},
	siwVendor: {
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
	// Handshakes.

	// hostTCP says that connections are sockets of the kernel's own TCP. They share its ports,
	// rdma_connect waits until TCP has connected, and only its table of sockets shows a dead peer.
	hostTCP bool
	// racyHandshake says that data right behind the reply fails the connection or lies unread. See siw.go.
	racyHandshake bool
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
	// postFailsOnClose says that a post fails while the connection closes, even in order. An event follows.
	postFailsOnClose bool

	// Completions and events.

	// closeLooksFaulty says that a peer's close during a transfer gives an operation error and a fatal event.
	closeLooksFaulty bool
	// silentRefusal says that the device stops a queue pair with no event when it refuses a peer
	// access, and blames the receive for a key that it cannot invalidate.
	silentRefusal bool
	// kernelFlags says that a completion has the kernel's flag for an invalidation, whose bit
	// libibverbs has given to a checksum.
	kernelFlags bool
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
