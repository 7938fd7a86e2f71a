//go:build !(rdma && linux && cgo)

package rdmacm

import (
	"errors"
	"testing"

	"github.com/wv/wv/cm"
	"github.com/stretchr/testify/require"
)

func TestOpenSaysHowToBuild(t *testing.T) {
	_, err := Driver{}.Open(cm.Options{})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "-tags rdma")
}
