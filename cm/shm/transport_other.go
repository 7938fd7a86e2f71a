//go:build !linux

package shm

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/wv/wv/cm"
)

func open(Driver, cm.Options) (cm.Transport, error) {
	return nil, fmt.Errorf("shm: %w: the transport needs Linux, and this is %s", errors.ErrUnsupported, runtime.GOOS)
}
