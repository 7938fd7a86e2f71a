package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/wv/wv/cm"
)

// Config tunes a provider. A field left at zero takes its default.
type Config struct {
	// Sync runs the work of Connect and Accept in their caller instead of on a
	// worker. They still don't wait for the peer. It exists for comparison.
	Sync bool
	// Workers is how many slow device calls can overlap. The default is 32, and the
	// most is 10,000.
	Workers int
	// ConnectTimeout bounds a Connect or Accept. In a burst, a Connect's time starts
	// afresh whenever its destination answers one that was called before it, or up to a
	// tenth of this time after it. The default is 10 seconds.
	ConnectTimeout time.Duration
	// Backlog is how many requests a listener holds for GetRequest. Further ones are
	// refused. The default is 4,096, and the most is 1,048,576.
	Backlog int
	// MaxEndpoints bounds the endpoints alive, including those in a backlog. The
	// default is 1,048,576. As many connections, and at least 1,024, may linger after their
	// end to deliver what was sent.
	MaxEndpoints int
	// MaxHandshakes is how many Connects to one address are under way at once. The
	// others wait their turn. The default is 128.
	MaxHandshakes int
	// MaxRegistered bounds the bytes of registered memory. The default is 16 GiB.
	MaxRegistered int64
	// MaxBuffered bounds the memory that is kept for peers: messages that wait for a receive or a pool's
	// buffer, also after their connection's end, unread streams, and copies kept for sending. One peer
	// gets at most half. At the bound those that hold most are pushed back, and nothing is dropped.
	// The default is 1 GiB, and the least is 4 MiB.
	MaxBuffered int64
	// Logger gets a warning for each connection that has lost data, and for up to 10 failures of
	// each cause in 10 seconds, but none because one side has given a connection up, as at its
	// deadline. At debug level it gets each endpoint's state changes. A new level
	// takes effect within 20 ms, also on connections that exist. Its handler runs on a goroutine
	// that Close waits for, so it must not close the provider. The default is none.
	Logger *slog.Logger
}

// minBuffered leaves a peer room for one connection's early messages.
const minBuffered = 4 << 20

// complete checks c and fills in the defaults.
func (c *Config) complete() error {
	if c.MaxBuffered > 0 && c.MaxBuffered < minBuffered {
		return fmt.Errorf("the setting Config.MaxBuffered is %d, want at least %d", c.MaxBuffered, minBuffered)
	}
	return errors.Join(
		fill("MaxBuffered", &c.MaxBuffered, cm.DefaultBudget, math.MaxInt64),
		fill("Workers", &c.Workers, 32, 10_000),
		fill("ConnectTimeout", &c.ConnectTimeout, 10*time.Second, math.MaxInt64),
		fill("Backlog", &c.Backlog, 4096, 1<<20),
		fill("MaxEndpoints", &c.MaxEndpoints, 1<<20, math.MaxInt),
		fill("MaxHandshakes", &c.MaxHandshakes, 128, math.MaxInt),
		fill("MaxRegistered", &c.MaxRegistered, 16<<30, math.MaxInt64),
	)
}

func fill[T int | int64 | time.Duration](name string, field *T, fallback, most T) error {
	switch {
	case *field < 0:
		return fmt.Errorf("the setting Config.%s is %v, want a positive value, or 0 for the default", name, *field)
	case *field > most:
		return fmt.Errorf("the setting Config.%s is %v, want at most %v", name, *field, most)
	}
	*field = cmp.Or(*field, fallback)
	return nil
}
