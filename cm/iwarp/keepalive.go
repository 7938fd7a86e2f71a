package iwarp

import (
	"time"

	"github.com/wv/wv/cm/internal/sock"
)

// startKeepAlive leaves errors to the next read.
func (c *conn) startKeepAlive() {
	c.clock.keepAlive, c.clock.watching = true, true
	config := sock.KeepAlive(c.t.PeerTimeout)
	_ = c.tcp.SetKeepAliveConfig(config)
	sock.CapBackoff(c.tcp, config.Idle)
}

// watch ends a connection whose peer has vanished with data outstanding.
func (c *conn) watch(now time.Time) {
	s := sock.Inspect(c.tcp)
	if err := c.clock.watchdog.Check(s, now, c.t.PeerTimeout); err != nil {
		c.abort(err)
	}
	c.clock.watching = c.writing || c.writer || s.Unacknowledged > 0
	if c.clock.watching {
		c.tickBy(now.Add(watchInterval))
	}
}
