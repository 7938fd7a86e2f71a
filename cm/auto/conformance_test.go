package auto

import (
	"testing"

	"github.com/wv/wv/cm/cmtest"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) { cmtest.Run(t, cmtest.Config{Driver: Driver{}, Host: "127.0.0.1"}) }
