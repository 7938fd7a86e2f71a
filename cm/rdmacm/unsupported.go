//go:build !(rdma && linux && cgo)

package rdmacm

import (
	"errors"
	"fmt"

	"github.com/wv/wv/cm"
)

var errNotBuilt = fmt.Errorf("%w in this build: on Linux, install librdmacm-dev and libibverbs-dev, "+
	"and build with CGO_ENABLED=1 and -tags rdma", errors.ErrUnsupported)

func open(Driver, settings, cm.Options) (cm.Transport, error) { return nil, errNotBuilt }

func devices(string) ([]Device, error) { return nil, errNotBuilt }
