//go:build !(rdma && linux && cgo)

package rdmacm

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOpenSaysHowToBuild(t *testing.T) {
	_, err := Driver{}.Open()
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "-tags rdma")
}
