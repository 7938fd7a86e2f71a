package alarm

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// pause lets d pass without the alarm's timer, which then fires if it has come due.
func pause(a *Alarm, d time.Duration) {
	a.timer.Stop()
	time.Sleep(d)
	a.timer.Reset(time.Until(a.next))
	synctest.Wait()
}

func TestRingsOnTimeUnlessPaused(t *testing.T) {
	const timeout = 10 * time.Second
	for name, c := range map[string]struct {
		pauses []time.Duration
		rings  time.Duration
	}{
		"no pause":                    {nil, timeout},
		"a pause that ends in time":   {[]time.Duration{timeout / 2}, timeout},
		"a pause until just before":   {[]time.Duration{timeout - time.Millisecond}, timeout + 2*lead - 2*time.Millisecond},
		"a long pause":                {[]time.Duration{time.Hour}, time.Hour + maxGrace},
		"a process that stays behind": {[]time.Duration{time.Hour, time.Hour}, 2 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				begin, rang := time.Now(), make(chan time.Time, 1)
				a := &Alarm{Ring: func() { rang <- time.Now() }}
				a.Set(timeout)
				for _, d := range c.pauses {
					pause(a, d)
				}
				assert.Equal(t, c.rings, (<-rang).Sub(begin))
			})
		})
	}
}

func TestStoppedAlarmIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &Alarm{Ring: func() { t.Error("it rang") }}
		a.Stop()
		a.Set(time.Second)
		a.Stop()
		time.Sleep(time.Minute)
	})
}
