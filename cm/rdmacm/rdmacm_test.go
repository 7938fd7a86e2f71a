package rdmacm

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestChoose(t *testing.T) {
	a, b, down := Device{Name: "a"}, Device{Name: "b"}, Device{Name: "c", Err: errors.New("no port is active")}
	for _, c := range []struct {
		all               []Device
		name, want, error string
	}{
		{all: []Device{down, a}, want: "a"},
		{all: []Device{a, b}, name: "b", want: "b"},
		{all: []Device{a, b}, name: "B", want: "b"},
		{all: []Device{a, b, down}, error: "several devices are usable: name one of a, b"},
		{all: []Device{a, down}, name: "x", error: `no device is named "x": this machine has a, c`},
		{all: []Device{a, down}, name: "c", error: "c is not usable: no port is active"},
		{all: []Device{down}, error: "c is not usable: no port is active"},
	} {
		got, err := choose(c.all, c.name)
		assert.Equal(t, c.want, got.Name)
		if c.error == "" {
			assert.NoError(t, err)
		} else {
			assert.EqualError(t, err, c.error)
		}
	}
}
