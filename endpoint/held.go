package endpoint

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/wv/wv/cm"
)

// How long NotifyDisconnect waits for the next receive while messages are held. It is
// bounded for a caller that never receives, and shorter after a failure, which is more urgent.
const (
	orderlyEndDelay = 2 * time.Second
	failedEndDelay  = 500 * time.Millisecond
)

// held is the early messages that the transport still has after the connection's end. It
// is guarded by ep.mu.
type held struct {
	messages int32
	overdue  bool // NotifyDisconnect waits no longer for their receives
	timer    *time.Timer
}

func unreceived(messages int32) error {
	return fmt.Errorf("%w: %d had arrived", cm.ErrUnreceived, messages)
}

// hold sets the number of messages, and starts the wait for the next receive.
func (ep *Endpoint) hold(messages int32) {
	h := &ep.held
	h.messages, h.overdue = messages, false
	delay := orderlyEndDelay
	if ep.cause != nil {
		delay = failedEndDelay
	}
	switch {
	case messages == 0 && h.timer != nil:
		h.timer.Stop()
	case messages == 0:
	case h.timer != nil:
		h.timer.Reset(delay)
	default:
		h.timer = time.AfterFunc(delay, func() {
			ep.mu.Lock()
			defer ep.mu.Unlock()
			h.overdue = true
			ep.notifyWatchers()
		})
	}
}

// holds reports whether a message can still be received. It takes ep.mu.
func (ep *Endpoint) holds() bool {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.held.messages > 0
}

// receivedHeld notes a receive's result. One that fails takes all the messages with it.
func (ep *Endpoint) receivedHeld(err error) {
	if ep.held.messages == 0 {
		return
	}
	if err == nil {
		ep.hold(ep.held.messages - 1)
		return
	}
	ep.cause = cmp.Or(ep.cause, err)
	ep.dropHeld()
}

// dropHeld accounts for messages that can no longer be received.
func (ep *Endpoint) dropHeld() {
	n := ep.held.messages
	if n == 0 {
		return
	}
	ep.cause = cmp.Or(ep.cause, disconnected(unreceived(n)))
	ep.provider.totals.add(func(t *Totals) { t.Unreceived += int64(n) })
	ep.warn("messages were dropped unreceived", slog.Int("messages", int(n)))
	ep.hold(0)
}
