package linger_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm/internal/linger"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// conn leaves the set as soon as it is given up.
type conn struct {
	linger.Entry
	added time.Time
	after chan time.Duration
	err   error
}

func add(s *linger.Set) *conn {
	c := &conn{added: time.Now(), after: make(chan time.Duration, 1)}
	c.Wake = func() {
		if err := s.Err(&c.Entry); err != nil {
			c.err = err
			c.after <- time.Since(c.added)
			s.Remove(&c.Entry)
		}
	}
	s.Add(&c.Entry)
	return c
}

func (c *conn) progress(s *linger.Set, every time.Duration, times int) {
	for range times {
		time.Sleep(every)
		s.Progress(&c.Entry)
	}
}

func TestOnlyAStallEndsTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s linger.Set
		slow, stalled := add(&s), add(&s)
		slow.progress(&s, 2*time.Minute, 100)
		assert.Equal(t, 3*time.Minute, <-stalled.after)
		assert.Equal(t, 203*time.Minute, <-slow.after)
		assert.Equal(t, linger.ErrStalled, slow.err)
	})
}

func TestCloseIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s linger.Set
		slow, stalled := add(&s), add(&s)
		time.Sleep(time.Minute)
		s.Close()
		late := add(&s)
		slow.progress(&s, 4*time.Second, 10)
		s.Wait()
		assert.Equal(t, time.Minute+5*time.Second, <-stalled.after)
		assert.Equal(t, 5*time.Second, <-late.after)
		assert.Equal(t, time.Minute+30*time.Second, <-slow.after)
		assert.Equal(t, linger.ErrClosed, slow.err)
	})
}

func TestHurryCutsCloseShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s linger.Set
		c := add(&s)
		s.Close()
		time.Sleep(time.Second)
		s.Hurry()
		assert.Equal(t, time.Second, <-c.after)
	})
}

func TestLongestStallMakesWay(t *testing.T) {
	for limit, kept := range map[int]int{8: 1024, 2000: 2000} {
		synctest.Test(t, func(t *testing.T) {
			var s linger.Set
			s.Limit = limit
			var conns []*conn
			for range kept {
				conns = append(conns, add(&s))
			}
			s.Progress(&conns[0].Entry)
			conns = append(conns, add(&s))
			synctest.Wait()
			assert.True(t, s.MakeWay())
			for i, c := range conns {
				assert.Equal(t, i == 1 || i == 2, c.err == linger.ErrCrowded, "connection %d", i) //nolint:errorlint // the very value
			}
			s.Close()
			s.Wait()
			assert.False(t, s.MakeWay())
		})
	}
}
