//go:build rdma && linux && cgo

package rdmacm

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
)

// InfiniBand's reasons for a reject.
const (
	reasonNoListener  = 8
	reasonBadGID      = 12
	reasonBadAltGID   = 18
	reasonBadMTU      = 26
	reasonConsumer    = 28
	reasonUnsupported = 35
)

const (
	// iwarpData is what fits beside the enhanced MPA header in every driver's 8-bit length.
	iwarpData = 251
	// rejectData is InfiniBand's limit. iWARP has it too, to leave room for cmerr.RefusalData.
	rejectData = 148
	// fullMark is the data of an InfiniBand reject that stands for errFull. The reason
	// alone won't do, since any application may give it.
	fullMark = "wv: the listener is full, and its application has not seen this request"
)

var (
	errFull       = fmt.Errorf("%w: the listener is full or closing, or on another device", cm.ErrRefused)
	errNoRoute    = fmt.Errorf("%w: no RDMA device leads there", cm.ErrUnreachable)
	errQueueFull  = fmt.Errorf("%w: the queue is full", cm.ErrLimit)
	errPeerAccess = fmt.Errorf("%w: the peer used a wrong key, range or right", cm.ErrAccess)
	errQueuePair  = fmt.Errorf("%w: the device stopped the connection after a request that it could not serve", cm.ErrProtocol)
)

// eventError returns why an event ends a connection, or nil for an orderly end.
// calling says that this side's request is unanswered.
func (t *transport) eventError(e event, calling bool) error {
	errno := syscall.Errno(max(e.status, -e.status))
	switch e.kind {
	case eventAddrError, eventRouteError:
		return noRoute(errno)
	case eventUnreachable:
		return fmt.Errorf("%w: no answer to the handshake: %w", cm.ErrUnreachable, errno)
	case eventRemoval:
		return cm.ErrDeviceRemoved
	case eventRejected:
		if !calling {
			return cmerr.ErrGaveUp
		}
		return t.rejectError(e)
	case eventConnectError:
		return fmt.Errorf("%w: the handshake failed: %w", cm.ErrProtocol, errno)
	}
	switch errno {
	case 0:
		return nil
	case syscall.ETIMEDOUT:
		return fmt.Errorf("%w: %w", cm.ErrUnreachable, errno)
	}
	return fmt.Errorf("%w: %w", cm.ErrDisconnected, errno)
}

// repeatTime is the least time after which the kernel repeats an unanswered request on InfiniBand and RoCE.
// Its CMA_CM_RESPONSE_TIMEOUT is 20, which stands for 4.096 µs times 2 to that power.
const repeatTime = 4 * time.Second

// requestError is eventError for the answer to a request that left so long ago. If the kernel has repeated
// the request, a server may have taken the first one and died, so finding no listener proves nothing.
func (t *transport) requestError(e event, waited time.Duration) error {
	if !t.iwarp && e.kind == eventRejected && e.status == reasonNoListener && waited >= repeatTime {
		return fmt.Errorf("%w (nobody listens there now, but the request was repeated)", cmerr.ErrNoAnswer)
	}
	return t.eventError(e, true)
}

// rejectError gives cm.ErrRefused only where no application can have seen the request.
func (t *transport) rejectError(e event) error {
	if t.iwarp {
		return t.iwarpRejectError(e)
	}
	switch e.status {
	case reasonNoListener:
		return cmerr.ErrNoListener
	case reasonBadGID, reasonBadAltGID:
		return fmt.Errorf("%w: the peer's device does not have the address (InfiniBand reason %d)", cm.ErrRefused, e.status)
	case reasonBadMTU:
		return fmt.Errorf("%w: the peer does not take this side's MTU: give both interfaces the same", cm.ErrUnreachable)
	case reasonUnsupported, reasonConsumer:
		if err := parseMTUReject(e.data); err != nil && e.status == reasonUnsupported {
			return err
		}
		if e.status == reasonUnsupported && bytes.HasPrefix(e.data, []byte(fullMark)) {
			return errFull
		}
		return &cm.RejectError{Data: e.data}
	}
	// The others may come later. "Stale connection", for one, answers a repeated REQ.
	return fmt.Errorf("%w (InfiniBand reason %d)", cmerr.ErrNoAnswer, e.status)
}

// iwarpRejectError has little to go on: the status is ECONNRESET or ECONNREFUSED, and drivers
// disagree on what each means.
func (t *transport) iwarpRejectError(e event) error {
	errno := syscall.Errno(-e.status)
	switch {
	case string(e.data) == cmerr.RefusalData:
		return errFull
	case errno != 0 && errno == t.badReplyErrno:
		return fmt.Errorf("%w: the peer's MPA Reply asks for what this device cannot do", cm.ErrProtocol)
	case len(e.data) > 0, errno != 0 && errno == t.rejectErrno:
		return &cm.RejectError{Data: e.data}
	}
	return fmt.Errorf("%w (%w)", cmerr.ErrNoAnswer, errno)
}

func noRoute(err error) error {
	if errors.Is(err, syscall.ENODEV) || errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EINVAL) {
		return errNoRoute
	}
	return fmt.Errorf("%w: %w", cm.ErrUnreachable, err)
}

// connectError is for siw, which makes its TCP connection inside the call. If that fails,
// even with a reset, the request has not been sent.
func connectError(err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EPIPE:
		return cmerr.ErrNoListener
	case syscall.ETIMEDOUT, syscall.EHOSTUNREACH, syscall.ENETUNREACH:
		return fmt.Errorf("%w: %w", cm.ErrUnreachable, err)
	}
	return err
}

// answerError is for the calls that answer a peer. The kernel sends no event if the
// peer gives up before them: they fail.
func answerError(err error) error {
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return fmt.Errorf("%w: %w", cmerr.ErrGaveUp, err)
	}
	return err
}

// workError returns why a transfer failed, or nil if it was only cut off.
func (t *transport) workError(kind cm.OpKind, status workStatus) error {
	message := kind == cm.OpSend || kind == cm.OpRecv
	switch {
	case status == workFlushed, status == workLocalOperation && t.closeLooksFaulty: // the socket has closed
		return nil
	case status == workNoReceive:
		return cm.ErrNoReceive
	case status == workNoAnswer:
		return fmt.Errorf("%w: the device's retries went unanswered: the peer or the path is down, or a link has a smaller MTU", cm.ErrUnreachable)
	case status == workRemoteAccess, status == workLocalAccess:
		return cm.ErrAccess
	case status == workRemoteInvalid && kind.IsAtomic():
		return fmt.Errorf("%w: the address is not a multiple of 8, or the peer has no atomics", cm.ErrAccess)
	case status == workRemoteInvalid && kind == cm.OpRecv && t.silentRefusal: // a key that cannot be invalidated
		return errPeerAccess
	// rxe reports a receive that is too short as an operation error, on both sides.
	case message && (status == workLocalLength || status == workRemoteInvalid),
		kind == cm.OpRecv && status == workLocalOperation, kind == cm.OpSend && status == workRemoteOperation:
		return cm.ErrTooLong
	}
	return fmt.Errorf("%w: a %v failed: %v", cm.ErrProtocol, kind, status)
}

// unexplained returns why a queue pair has stopped with no failed transfer and no event.
func (t *transport) unexplained() error {
	if t.silentRefusal {
		return errPeerAccess
	}
	return errQueuePair
}

// asLimit is for a Post that has changed nothing. Any other error would say that the
// connection has ended.
func asLimit(err error) error {
	if errors.Is(err, cm.ErrLimit) {
		return err
	}
	return fmt.Errorf("%w: %w", cm.ErrLimit, err)
}

// memoryError explains the failure to make something that needs locked memory.
func memoryError(what string, err error) error {
	if errors.Is(err, syscall.EFAULT) {
		return fmt.Errorf("%w: %w: the kernel cannot pin %s (%w): if it is a shared read-only mapping, copy it or map it privately",
			cm.ErrLimit, cm.ErrBadMemory, what, err)
	}
	if !errors.Is(err, syscall.ENOMEM) && !errors.Is(err, syscall.EPERM) {
		return fmt.Errorf("%s: %w", what, err)
	}
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // fails only for a bad argument
	if limit.Cur != unix.RLIM_INFINITY {
		return fmt.Errorf("%w: no room for %s (%w): the locked-memory limit is %d KiB: raise it with ulimit -l, or systemd's LimitMEMLOCK",
			cm.ErrLimit, what, err, limit.Cur>>10)
	}
	return fmt.Errorf("%w: no room for %s (%w): the device or machine is full: use fewer connections or regions, or a lower QueueDepth",
		cm.ErrLimit, what, err)
}
