package poll

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// feeding returns connections that q expects values from. Polling the last yields one.
func feeding(q *Queue[int], count int) (conns []*conn) {
	for range count {
		c := newConn()
		q.Expect(&c.Source)
		conns = append(conns, c)
	}
	last := conns[count-1]
	last.onPoll = func() { q.Push(1, &last.Source) }
	return conns
}

func take(t *testing.T, q *Queue[int]) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_, err := q.Wait(ctx, make([]int, 1))
	require.NoError(t, err)
}

func polled(conns []*conn) (n int) {
	for _, c := range conns {
		if c.polled.Load() {
			n++
		}
	}
	return n
}

func TestValuesComeBeforeErrors(t *testing.T) {
	q, out := NewQueue[int](), make([]int, 2)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := q.Wait(ctx, out)
	require.ErrorIs(t, err, context.Canceled)
	q.Push(1, nil)
	q.Close()
	assert.False(t, q.Expect(nil))
	q.Push(2, nil)
	q.Push(3, nil)
	for _, want := range [][]int{{1, 2}, {3}} {
		n, err := q.Wait(ctx, out)
		require.NoError(t, err)
		assert.Equal(t, want, out[:n])
	}
	_, err = q.Wait(t.Context(), out)
	require.ErrorIs(t, err, net.ErrClosed)
}

func TestWaiterPollsEverySourceAndLeavesNoneStranded(t *testing.T) {
	fresh(t)
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue[int]()
		conns := feeding(q, maxRecent)
		take(t, q)
		assert.Equal(t, len(conns), polled(conns))
		outlastLease()
		assert.Zero(t, polled(conns))
	})
}

func TestWaiterRestsEverySourceBeforeItSleeps(t *testing.T) {
	for name, stop := range map[string]func(q *Queue[int], last *conn){
		"it stops polling":  func(_ *Queue[int], last *conn) { last.onPoll = func() { time.Sleep(patience) } },
		"it does not start": func(q *Queue[int], _ *conn) { q.source.spinner.credit = -1 },
	} {
		t.Run(name, func(t *testing.T) {
			fresh(t)
			synctest.Test(t, func(t *testing.T) {
				q := NewQueue[int]()
				conns := feeding(q, 3)
				take(t, q)
				stop(q, conns[2])
				go take(t, q)
				time.Sleep(8 * patience)
				synctest.Wait()
				assert.Zero(t, polled(conns))
				q.Push(1, nil)
				outlastLease()
			})
		})
	}
}

func TestSourceWithASleeperIsLeftResting(t *testing.T) {
	fresh(t)
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue[int]()
		conns := feeding(q, 3)
		conns[0].Sleep(1)
		conns[1].onPoll = func() { // its Rest comes too soon to count
			conns[1].Sleep(1)
			conns[1].Rest()
		}
		take(t, q)
		assert.Zero(t, polled(conns[:2]))
		outlastLease()
	})
}

func TestCrowdIsLeftToItsOwnGoroutines(t *testing.T) {
	fresh(t)
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue[int]()
		conns := feeding(q, maxRecent+1)
		go take(t, q)
		synctest.Wait()
		last := conns[maxRecent]
		require.Zero(t, last.polls.Load())
		q.Push(1, nil)
		synctest.Wait()

		for range 20 * recentValues { // and then only one is active
			q.Expect(&last.Source)
		}
		take(t, q)
		assert.Equal(t, 1, polled(conns))
		outlastLease()
	})
}

// The waiter never stops here, so no lease runs out.
func TestSourceThatHasGoneQuietIsRested(t *testing.T) {
	fresh(t)
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue[int]()
		conns := feeding(q, 2)
		for range 3 * recentValues {
			take(t, q)
		}
		assert.False(t, conns[0].polled.Load())
		assert.True(t, conns[1].polled.Load())
		outlastLease()
	})
}

func TestQueueTakesBackWhatAnotherWaiterHasKept(t *testing.T) {
	for name, poll := range map[string]func() *conn{
		"a request": func() *conn {
			c := newConn()
			c.Spin(context.Background(), always)
			return c
		},
		"another queue": func() *conn {
			other := NewQueue[int]()
			c := feeding(other, 1)[0]
			_, _ = other.Wait(context.Background(), make([]int, 1))
			return c
		},
	} {
		t.Run(name, func(t *testing.T) {
			fresh(t)
			synctest.Test(t, func(t *testing.T) {
				c, q := poll(), NewQueue[int]()
				require.True(t, c.polled.Load())
				q.Feed(&c.Source, 1)
				q.TakeBack(&c.Source)
				assert.False(t, c.polled.Load())
				outlastLease()
			})
		})
	}
}

func TestQueueKeepsOnlyWhatNoOtherQueueAwaits(t *testing.T) {
	fresh(t)
	synctest.Test(t, func(t *testing.T) {
		q, other := NewQueue[int](), NewQueue[int]()
		c := feeding(q, 1)[0]
		q.Feed(&c.Source, 1)
		other.Feed(&c.Source, 1)
		take(t, q)
		assert.False(t, c.polled.Load())
		other.Feed(&c.Source, -1)
		take(t, q)
		q.TakeBack(&c.Source)
		assert.True(t, c.polled.Load())
		outlastLease()
	})
}
