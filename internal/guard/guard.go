// Package guard turns a fault on mapped memory into an error.
//
// Memory that is not Go's can fault at any touch: its file may be truncated, its disk full
// or its pages read-only, and a peer's Write can pick the moment. So every touch of a user's
// bytes, or of shared memory, goes through this package.
package guard

import (
	"fmt"
	"runtime/debug"

	"github.com/wv/wv/cm"
)

// ErrFault is what a fault gives. It names no address, since a peer may be told.
var ErrFault = fmt.Errorf("%w: a page is read-only or unmapped, past the end of its file, or cannot be allocated", cm.ErrBadMemory)

// Do calls touch, and returns ErrFault if that faulted. It then stopped part of the way,
// and ran its deferred calls.
func Do(touch func()) (err error) {
	defer catch(debug.SetPanicOnFault(true), &err)
	touch()
	return nil
}

// Copy is the built-in copy. After a fault, any part of dst may have changed.
func Copy(dst, src []byte) (n int, err error) {
	defer catch(debug.SetPanicOnFault(true), &err)
	return copy(dst, src), nil
}

// Gather copies all of op's buffers to dst, which has room for them.
func Gather(dst []byte, op *cm.Op) (err error) {
	defer catch(debug.SetPanicOnFault(true), &err)
	n := copy(dst, op.Buf)
	for i := range op.More {
		n += copy(dst[n:], op.More[i].Buf)
	}
	return nil
}

// Clone returns a copy of b, or nil if b is empty.
func Clone(b []byte) ([]byte, error) {
	if len(b) == 0 {
		return nil, nil
	}
	clone := make([]byte, len(b))
	_, err := Copy(clone, b)
	return clone, err
}

// catch lets every panic but a fault go on.
func catch(earlier bool, err *error) {
	debug.SetPanicOnFault(earlier)
	switch p := recover().(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = ErrFault
	default:
		panic(p)
	}
}
