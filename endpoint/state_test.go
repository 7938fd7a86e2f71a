package endpoint

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestStateTable(t *testing.T) {
	order := []State{Idle, resolving, Connecting, establishing, Requested, Accepting, Connected, Disconnecting, Disconnected, Freed}
	assert.Len(t, order, int(states-Idle))
	for i, from := range order {
		assert.NotEmpty(t, from.String())
		for _, to := range transitions[from] {
			assert.True(t, to == 0 || slices.Index(order, to) > i, "%v goes back to %v", from, to)
		}
		if from != Freed {
			assert.Equal(t, Freed, transitions[from][onFree], "Free when %v", from)
		}
		if from != Freed && from != Disconnected {
			assert.Equal(t, Disconnected, transitions[from][onEnded], "the end when %v", from)
		}
	}
	assert.Equal(t, "state 0", State(0).String())
	assert.Equal(t, "state 200", State(200).String())
}
