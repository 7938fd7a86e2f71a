//go:build !linux

package auto

import (
	"context"
	"errors"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/cmwire"
	"github.com/wv/wv/cm/internal/link"
)

var errOtherHost = fmt.Errorf("%w: shared memory needs Linux", errors.ErrUnsupported)

func listenShared(string, link.Door, cmwire.Verify) (cm.Listener, string, error) {
	return nil, "", errOtherHost
}

func dialShared(context.Context, bool, string, string, []byte, func([]byte) error) (link.Wire, error) {
	return nil, errOtherHost
}

func networkNamespace() string { return "" }
