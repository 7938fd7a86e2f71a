//go:build rdma && linux && cgo

package rdmacm

// This file chooses the memory that the device works on for each transfer. The caller has registered
// whatever is long. What is left depends on the device: inline data, bounce buffers, the key that
// answers a Read on iWARP, and registered memory that the device may not write to.

import (
	"errors"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
)

// backing says how the device gets at a transfer's bytes, and holds any memory beyond the caller's.
type backing struct {
	bounce      bounceBuffer
	private     *registration // made for this transfer alone
	copied      bool          // the device works on a copy of the caller's buffer
	gathered    bool          // the device takes the Op's buffers, each under its own Memory
	inline      bool          // the bytes are copied into the request
	bouncesHead bool          // the device puts the start of a message in bounce, and the rest in the caller's buffer
}

var errUnregistered = fmt.Errorf("%w: a transfer of more than %d bytes needs registered memory", cm.ErrLimit, maxBounce)

// back finds registered memory for a transfer. After an error it holds none.
func (t *transport) back(x *transfer) (err error) {
	b, size := x.op.Buf, x.op.Len()
	x.n, x.inline = size, size > 0 && size <= t.qpSize.inline && !x.kind.Fills()
	memory, registered := x.op.Memory.(*registration)
	switch {
	case x.op.Info.Immediate: // whose number goes in the request
		x.inline = false
	case size == 0:
		// A busy siw answers an empty Read wrongly. An empty Write has the same effect: none.
		if x.kind == cm.OpRead && t.iwarp {
			x.kind = cm.OpWrite
		}
	case x.kind == cm.OpRead && t.iwarp:
		// iWARP answers a Read by writing, and shows the peer the key for that. So the
		// key must open these bytes alone, and only for now.
		err = t.registerFor(x, b, cm.RemoteWrite)
		if errors.Is(err, cm.ErrBadMemory) {
			x.copied = true
			err = t.registerFor(x, make([]byte, len(b)), cm.RemoteWrite)
		}
	case registered && len(x.op.More) == 0 && (!memory.readOnly || !x.kind.Fills()):
		x.buf, x.key = b, memory.key
		if x.kind == cm.OpRecv && t.pollCopies > 0 {
			x.bouncesHead = true
			x.bounce, err = t.bounce.get(min(size, t.pollCopies))
		}
	case x.inline:
	case len(x.op.More) > 0 && size > maxBounce:
		x.gathered, err = true, t.checkGathered(x.op)
	case size <= maxBounce:
		x.bounce, err = t.bounce.get(size)
		x.buf, x.key, x.copied = x.bounce.bytes, x.bounce.key, true
	case registered: // the processor may write to some files that a device may not
		x.copied = true
		err = t.registerFor(x, make([]byte, len(b)), cm.Local)
	default:
		return errUnregistered
	}
	return err
}

func (t *transport) checkGathered(op *cm.Op) error {
	if len(op.More) >= t.maxBuffers {
		return fmt.Errorf("%w: a Send has %d buffers, and the device gathers at most %d", cm.ErrLimit, 1+len(op.More), t.maxBuffers)
	}
	for i := range 1 + len(op.More) {
		b := bufferOf(op, i)
		if _, registered := b.Memory.(*registration); !registered && len(b.Buf) > 0 {
			return errUnregistered
		}
	}
	return nil
}

// bufferOf counts from the Op's own buffer.
func bufferOf(op *cm.Op, i int) cm.Buffer {
	if i == 0 {
		return cm.Buffer{Buf: op.Buf, Memory: op.Memory}
	}
	return op.More[i-1]
}

// registerFor registers b for one transfer.
func (t *transport) registerFor(x *transfer, b []byte, access cm.Access) (err error) {
	x.private, err = t.domain.register(b, access)
	if err == nil {
		x.buf, x.key = b, x.private.key
	}
	return err
}

func (x *transfer) copyIn() (err error) {
	if x.copied && !x.kind.Fills() {
		err = guard.Gather(x.buf, x.op)
	}
	return err
}

func (x *transfer) copyOut() (err error) {
	switch {
	case x.copied && x.kind.Fills():
		_, err = guard.Copy(x.op.Buf, x.buf[:x.n])
	case x.bouncesHead && !x.op.Info.Immediate: // whose number is in place already
		_, err = guard.Copy(x.op.Buf[:x.n], x.bounce.bytes)
	}
	return err
}

func (x *transfer) releaseBacking() {
	x.bounce.put()
	if x.private != nil {
		_ = x.private.end() // fails only if the device has gone
	}
}
