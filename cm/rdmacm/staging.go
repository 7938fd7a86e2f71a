//go:build rdma && linux && cgo

package rdmacm

import (
	"errors"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
)

// staging is the registered memory that a transfer holds beyond its caller's.
type staging struct {
	bounce  bounceBuffer
	private *registration // made for this transfer alone
	copied  bool          // the device works on a copy of the caller's buffer
}

// stage finds registered memory for a transfer. After an error it holds none.
func (t *transport) stage(x *transfer) (err error) {
	b := x.op.Buf
	memory, registered := x.op.Memory.(*registration)
	switch {
	case len(b) == 0:
		// A busy siw answers an empty Read wrongly. An empty Write has the same effect: none.
		if x.kind == cm.OpRead && t.iwarp {
			x.kind = cm.OpWrite
		}
	case x.kind == cm.OpRead && t.iwarp:
		// iWARP answers a Read by writing, and shows the peer the key for that. So the
		// key must open these bytes alone, and only for now.
		err = t.stageIn(x, b, cm.RemoteWrite)
		if errors.Is(err, cm.ErrBadMemory) {
			x.copied = true
			err = t.stageIn(x, make([]byte, len(b)), cm.RemoteWrite)
		}
	case registered && (!memory.readOnly || !x.fills()):
		x.buf, x.key = b, memory.key
	case len(b) <= maxBounce:
		x.bounce, err = t.bounce.get(len(b))
		x.buf, x.key, x.copied = x.bounce.bytes, x.bounce.key, true
	case registered: // the processor may write to some files that a device may not
		x.copied = true
		err = t.stageIn(x, make([]byte, len(b)), cm.Local)
	default:
		return fmt.Errorf("%w: a transfer of more than %d bytes needs registered memory", cm.ErrLimit, maxBounce)
	}
	return err
}

// stageIn registers b for one transfer.
func (t *transport) stageIn(x *transfer, b []byte, access cm.Access) (err error) {
	x.private, err = t.domain.register(b, access)
	if err == nil {
		x.buf, x.key = b, x.private.key
	}
	return err
}

func (x *transfer) copyIn() (err error) {
	if x.copied && !x.fills() {
		_, err = guard.Copy(x.buf, x.op.Buf)
	}
	return err
}

func (x *transfer) copyOut() (err error) {
	if x.copied && x.fills() {
		_, err = guard.Copy(x.op.Buf, x.buf[:x.n])
	}
	return err
}

func (x *transfer) unstage() {
	x.bounce.put()
	if x.private != nil {
		_ = x.private.end() // fails only if the device has gone
	}
}
