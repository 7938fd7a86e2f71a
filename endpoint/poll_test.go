package endpoint

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPollingBacksOffWhileItMisses(t *testing.T) {
	var p polling
	polled := func(hit bool) (n int) {
		for range 10_000 {
			if p.due() {
				n++
				p.record(hit)
			}
		}
		return n
	}
	assert.Less(t, polled(false), 50)
	assert.Greater(t, polled(true), 9_700)
}
