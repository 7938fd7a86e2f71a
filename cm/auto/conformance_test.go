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
