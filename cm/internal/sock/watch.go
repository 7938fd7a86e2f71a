package sock

import (
	"fmt"
	"net"
	"time"

	"github.com/wv/wv/cm"
)

// State is what the kernel tells of a connection. Only Linux's is asked.
type State struct {
	Unacknowledged int    // bytes, with one for a FIN
	Retrying       bool   // a retransmission or probe awaits its answer
	SegmentsIn     uint32 // how many TCP segments have arrived
	DataSegmentsIn uint32 // how many of those had data
	BytesAcked     uint64 // how many the peer has acknowledged
	SinceData      time.Duration
	// Silence is the time since the peer last sent data or acknowledged anything. It is 0
	// while the peer's window is shut, since window probes may be minutes apart.
	Silence time.Duration
}

// A peer that has vanished is found within a timeout: by TCP's keep-alive while the connection is
// idle, and by a [Watchdog] while it has data outstanding.

// KeepAlive returns the settings with which the kernel gives up on an idle connection after at most
// two thirds of the timeout. The rest is for a reader that is pushing back to notice, and for its
// early messages. Idle also suits [CapBackoff].
func KeepAlive(timeout time.Duration) net.KeepAliveConfig {
	limit := min(timeout/3*2, 5*time.Hour)
	step := max(limit/5, time.Second).Truncate(time.Second)
	return net.KeepAliveConfig{Enable: true, Idle: step, Interval: step, Count: int(limit/step) - 1}
}

// WatchInterval is how often a [Watchdog] is asked while data is unacknowledged.
const WatchInterval = time.Second

// ErrVanished is a [Watchdog]'s verdict.
var ErrVanished = fmt.Errorf("%w: it has stopped acknowledging data", cm.ErrUnreachable)

// Watchdog finds a connection whose data or window probes go unanswered. TCP_USER_TIMEOUT
// would also end one whose peer is alive and pushing back. Its zero value is ready for use.
type Watchdog struct {
	answers    uint32 // a count that grows with each, as it was at the last look
	unanswered time.Time
}

// Check returns [ErrVanished], or nil.
func (w *Watchdog) Check(s State, now time.Time, timeout time.Duration) error {
	// Data that acknowledges nothing new is no answer: a peer that cannot hear this side keeps repeating its own.
	answers := s.SegmentsIn - s.DataSegmentsIn + uint32(s.BytesAcked)
	if !s.Retrying || answers != w.answers || w.unanswered.IsZero() {
		w.unanswered = time.Time{}
		if s.Retrying {
			w.unanswered = now
		}
	}
	w.answers = answers
	// The silence counts too, or a Send to a peer that has long gone would start the wait afresh.
	if limit := timeout / 5 * 3; s.Retrying && (now.Sub(w.unanswered) >= limit-WatchInterval || s.Silence >= limit) {
		return ErrVanished
	}
	return nil
}
