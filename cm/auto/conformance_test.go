package auto

import (
	"testing"

	"github.com/wv/wv/cm/cmtest"
)

func TestConformance(t *testing.T) {
	eachSocket(t, func(t *testing.T, d onSocket) { cmtest.Run(t, cmtest.Config{Driver: d, Host: "127.0.0.1"}) })
}

func TestConformanceOnTheBestPath(t *testing.T) {
	cmtest.Run(t, cmtest.Config{Driver: Driver{}, Host: "127.0.0.1"})
}

func TestConformanceWithTLS(t *testing.T) {
	cmtest.Run(t, cmtest.Config{Driver: Driver{Paths: TCP, TLS: authority.Config("both")}, Host: "127.0.0.1"})
}

func TestConformanceWithTLSOnADevice(t *testing.T) {
	_, hosts := simHosts(t)
	hosts[0].paths, hosts[0].tls = RDMA, authority.Config("both")
	cmtest.Run(t, cmtest.Config{Driver: hosts[0], Host: "127.0.0.1"})
}
