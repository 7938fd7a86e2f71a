package poll

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// outlastLease lets a lease that nobody uses run out.
func outlastLease() {
	time.Sleep(2 * leaseTime)
	synctest.Wait()
}

func TestLeaseLastsWhileTheWaiterComesBack(t *testing.T) {
	fresh(t)
	synctest.Test(t, func(t *testing.T) {
		c := newConn()
		for range 2 {
			for range 10 {
				require.True(t, c.Spin(context.Background(), always))
				time.Sleep(leaseTime * 7 / 10)
				synctest.Wait()
				require.True(t, c.polled.Load())
			}
			outlastLease()
			require.False(t, c.polled.Load())
			require.False(t, c.lease.timer.Load().Stop(), "an idle source has no timer running")
		}
	})
}

func TestWaiterThatMissesRestsAtOnce(t *testing.T) {
	fresh(t)
	c := newConn()
	require.False(t, c.Spin(context.Background(), never))
	assert.Positive(t, c.polls.Load())
	assert.False(t, c.polled.Load())
}

func TestNoLeaseWhileAnotherWaiterSleeps(t *testing.T) {
	q := NewQueue[int]()
	feed := func(s *Source, delta int32) { q.Feed(s, int(delta)) }
	for name, count := range map[string]func(*Source, int32){"Sleep": (*Source).Sleep, "Feed": feed} {
		t.Run(name, func(t *testing.T) {
			fresh(t)
			synctest.Test(t, func(t *testing.T) {
				c := newConn()
				c.onPoll = func() { // its Rest comes too soon to count
					count(&c.Source, 1)
					c.Rest()
				}
				require.True(t, c.Spin(context.Background(), always))
				assert.False(t, c.polled.Load())

				c.onPoll = func() { count(&c.Source, -1) }
				require.True(t, c.Spin(context.Background(), always))
				assert.True(t, c.polled.Load())
				outlastLease()
			})
		})
	}
}
