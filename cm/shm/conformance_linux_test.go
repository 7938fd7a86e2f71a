package shm_test

import (
	"testing"

	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/cm/shm"
)

func TestConformance(t *testing.T) {
	cmtest.Run(t, cmtest.Config{Driver: shm.Driver{}, Host: "127.0.0.1"})
}
