//go:build !(rdma && guest)

package testnet

import (
	"testing"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/shm"
)

func init() {
	Transports = append(Transports, Transport{"shm", loopback, func(testing.TB) cm.Driver { return shm.Driver{} }},
		Transport{"auto", loopback, func(testing.TB) cm.Driver { return auto.Driver{} }})
}
