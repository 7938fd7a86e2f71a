package sock

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"syscall"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
)

// Explain turns a socket's error into one that means the same on every
// transport. It drops the operation and address, which package endpoint adds.
func Explain(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	} else if path, ok := errors.AsType[*fs.PathError](err); ok {
		err = path.Err
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errRefused):
		return cmerr.ErrNoListener
	case errors.Is(err, ErrInUse):
		return syscall.EADDRINUSE
	case errors.Is(err, errTimedOut), errors.Is(err, errNoHost), errors.Is(err, errNoNetwork):
		return fmt.Errorf("%w: %w", cm.ErrUnreachable, err)
	}
	return err
}
