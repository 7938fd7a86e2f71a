package shm

import (
	"errors"
	"runtime"
	"testing"

	"github.com/wv/wv/cm"
	"github.com/stretchr/testify/assert"
)

func TestOpenChecksTheDriver(t *testing.T) {
	for field, drivers := range map[string][]Driver{
		"MaxConnections": {{MaxConnections: -1}, {MaxConnections: maxConnections + 1}},
		"MaxClients":     {{MaxClients: -1}},
		"IdleTimeout":    {{IdleTimeout: -1}},
	} {
		for _, d := range drivers {
			_, err := d.Open(cm.Options{})
			assert.ErrorContains(t, err, field)
		}
	}
	if transport, err := (Driver{}).Open(cm.Options{}); runtime.GOOS != "linux" {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	} else if assert.NoError(t, err) {
		assert.NoError(t, transport.Close(t.Context()))
	}
}
