//go:build rdma && linux && cgo

package rdmacm

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAGrowingCountIsHopeless(t *testing.T) {
	for counts, hopeless := range map[[5]int]bool{
		{0, 0, 3, 4, 5}: true,
		{0, 0, 4, 4, 5}: true,
		{0, 0, 0, 3, 4}: false, // too early to say
		{1, 1, 1, 1, 1}: false, // a lossy path
		{3, 4, 0, 3, 4}: false,
		{0, 3, 4, 1, 2}: false,
	} {
		var s stall
		for _, n := range counts {
			s.note(n)
		}
		assert.Equal(t, hopeless, s.hopeless(), counts)
	}
}
