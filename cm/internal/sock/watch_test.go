package sock

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWatchdogCountsOnlyAnswers(t *testing.T) {
	const timeout = 15 * time.Second
	for name, c := range map[string]struct {
		arrive func(*State)
		want   error
	}{
		"nothing":                {func(*State) {}, ErrVanished},
		"data that is repeated":  {func(s *State) { s.SegmentsIn++; s.DataSegmentsIn++ }, ErrVanished},
		"data that acknowledges": {func(s *State) { s.SegmentsIn++; s.DataSegmentsIn++; s.BytesAcked++ }, nil},
		"answers to probes":      {func(s *State) { s.SegmentsIn++ }, nil},
	} {
		var w Watchdog
		var err error
		s, start := State{Unacknowledged: 1, Retrying: true}, time.Now()
		for passed := time.Duration(0); passed < timeout && err == nil; passed += WatchInterval {
			c.arrive(&s)
			err = w.Check(s, start.Add(passed), timeout)
		}
		assert.ErrorIs(t, err, c.want, name)
	}
}
