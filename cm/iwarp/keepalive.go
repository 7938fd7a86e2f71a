package iwarp

import (
	"fmt"
	"net"
	"time"

	"github.com/wv/wv/cm"
)

// A peer that has vanished is found within PeerTimeout: by TCP's keep-alive while the connection
// is idle, and by watch while it has data outstanding.

// startKeepAlive has the kernel give up on an idle connection after at most two
// thirds of PeerTimeout. The rest is for a reader that is pushing back to notice, and
// for its early messages. Errors are left to the next read.
func (c *conn) startKeepAlive() {
	c.clock.keepAlive, c.clock.watching = true, true
	limit := min(c.t.PeerTimeout/3*2, 5*time.Hour)
	step := max(limit/5, time.Second).Truncate(time.Second)
	_ = c.tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: step, Interval: step, Count: int(limit/step) - 1})
	capBackoff(c.tcp, min(step, 2*time.Minute))
}

// watch ends a connection whose data or window probes go unanswered. TCP_USER_TIMEOUT
// would also end one whose peer is alive and pushing back.
func (c *conn) watch(now time.Time) {
	s := inspect(c.tcp)
	if !s.retrying || s.segmentsIn != c.clock.segmentsIn || c.clock.unanswered.IsZero() {
		c.clock.unanswered = time.Time{}
		if s.retrying {
			c.clock.unanswered = now
		}
	}
	// The silence counts too, or a Send to a peer that has long gone would start the wait afresh.
	if limit := c.t.PeerTimeout / 5 * 3; s.retrying && (now.Sub(c.clock.unanswered) >= limit-watchInterval || s.silence >= limit) {
		c.abort(fmt.Errorf("%w: it has stopped acknowledging data", cm.ErrUnreachable))
	}
	c.clock.segmentsIn = s.segmentsIn
	c.clock.watching = c.writing || c.writer || s.unacknowledged > 0
	if c.clock.watching {
		c.tickBy(now.Add(watchInterval))
	}
}

// tcpState is what the kernel tells of a connection. Only Linux's is asked.
type tcpState struct {
	unacknowledged int    // bytes, with one for a FIN
	retrying       bool   // a retransmission or probe awaits its answer
	segmentsIn     uint32 // how many TCP segments have arrived
	dataSegmentsIn uint32 // how many of those had data
	sinceData      time.Duration
	// silence is the time since the peer last sent data or acknowledged anything. It is 0
	// while the peer's window is shut, since window probes may be minutes apart.
	silence time.Duration
}
