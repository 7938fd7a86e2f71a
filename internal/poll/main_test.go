package poll

import (
	"runtime"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// processors sets GOMAXPROCS for one test.
func processors(t *testing.T, n int) {
	before := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

// fresh lets a new Spinner poll, whatever the machine.
func fresh(t *testing.T) { processors(t, 3) }

func never() bool  { return false }
func always() bool { return true }

// conn is a Source and its Poller. In a bubble, onPoll must end the spin, since the fake clock
// stands still meanwhile.
type conn struct {
	Source
	onPoll func()
	polls  atomic.Int32
	polled atomic.Bool // and not rested since
}

type connPoller struct{ *conn }

func newConn() *conn {
	c := &conn{onPoll: func() {}}
	c.Poller = connPoller{c}
	return c
}

func (c connPoller) Poll() bool {
	c.polls.Add(1)
	c.onPoll()
	c.polled.Store(true)
	return false
}

func (c connPoller) Rest() { c.polled.Store(false) }
