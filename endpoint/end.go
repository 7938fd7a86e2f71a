package endpoint

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"
)

// These are the steps by which a connection ends: see [ending]. They need ep.mu, unless they say otherwise.

// hangUp ends the connection for the given cause, and reports whether the table allowed
// that. A pending Connect or Accept gets result, by which a failure is counted too.
// It releases ep.mu meanwhile.
func (ep *Endpoint) hangUp(in input, cause, result error) bool {
	if moved := ep.move(in); !moved {
		return false
	}
	ep.end.cause = cause
	if ep.established && cause != nil {
		ep.countFailure(result)
	}
	ep.finishHandshake(result)
	ep.disconnect()
	return true
}

// disconnect calls the device on this goroutine, so that it needs no idle worker. It releases
// ep.mu meanwhile.
func (ep *Endpoint) disconnect() {
	ep.enter()
	ep.id.Disconnect(nil)
	ep.leave()
	ep.ended(nil, 0)
}

// abort ends the connection because of a transfer, and takes ep.mu. Its caller may be a completion,
// which may not call the transport. Free waits for the goroutine as for a caller.
func (ep *Endpoint) abort(cause error) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if moved := ep.move(onAbort); !moved {
		return
	}
	ep.end.cause = disconnected(cause)
	ep.countFailure(ep.end.cause)
	ep.gate.Enter()
	go func() {
		ep.id.Disconnect(cause)
		ep.leave()
		defer ep.mu.Unlock()
		ep.ended(nil, 0)
	}()
}

// ended is the one way into Disconnected. The transport has that many early messages left, unless
// this side has ended the connection and so dropped them.
func (ep *Endpoint) ended(err error, messages int) {
	if messages > 0 && (ep.state == Disconnecting || ep.state == Freed) {
		ep.end.unreceived, messages = int32(messages), 0
		ep.discardUnreceived()
	}
	if transitions[ep.state][onEnded] == 0 {
		return
	}
	if ep.state != Disconnecting && (err != nil || ep.state != Connected) {
		ep.end.cause = disconnected(err)
	}
	if ep.state == Requested || ep.state == Connected && err != nil {
		ep.countFailure(disconnected(err))
	}
	ep.end.byPeer = ep.state == Connected && err == nil
	ep.move(onEnded)
	ep.awaitReceives(int32(messages))
	if ep.handshake.pending() {
		ep.finishHandshake(ep.handshake.failure(err))
	}
	ep.notifyWatchers()
}

// How long NotifyDisconnect waits for the next receive while messages are unreceived. It is
// bounded for a caller that never receives, and shorter after a failure, which is more urgent.
const (
	orderlyEndDelay = 2 * time.Second
	failedEndDelay  = 500 * time.Millisecond
)

// awaitReceives sets the number of unreceived messages, and starts the wait for the next receive.
func (ep *Endpoint) awaitReceives(messages int32) {
	e := &ep.end
	e.unreceived, e.overdue = messages, false
	delay := orderlyEndDelay
	if e.cause != nil {
		delay = failedEndDelay
	}
	switch {
	case messages == 0 && e.timer != nil:
		e.timer.Stop()
	case messages == 0:
	case e.timer != nil:
		e.timer.Reset(delay)
	default:
		e.timer = time.AfterFunc(delay, func() {
			ep.mu.Lock()
			defer ep.mu.Unlock()
			e.overdue = true
			ep.notifyWatchers()
		})
	}
}

// hasUnreceived reports whether a message can still be received after the end. It takes ep.mu.
func (ep *Endpoint) hasUnreceived() bool {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.end.unreceived > 0
}

// receivedAfterEnd notes a receive's result, and takes ep.mu. One that fails takes all the
// messages with it.
func (ep *Endpoint) receivedAfterEnd(err error) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	switch e := &ep.end; {
	case e.unreceived == 0:
	case err == nil:
		ep.awaitReceives(e.unreceived - 1)
	default:
		e.cause = cmp.Or(e.cause, err)
		ep.loseUnreceived()
	}
}

// discardUnreceived accounts for the messages that this side's own end drops. They are no loss if the
// user has said so, unless no application has ever taken the connection.
func (ep *Endpoint) discardUnreceived() {
	if ep.end.allowDiscard && ep.claim == claimed {
		ep.forgetUnreceived()
	} else {
		ep.loseUnreceived()
	}
}

// loseUnreceived counts and logs the messages that can no longer be received.
func (ep *Endpoint) loseUnreceived() {
	if n := ep.end.unreceived; n > 0 {
		ep.provider.totals.add(func(t *Totals) { t.Unreceived += int64(n) })
		ep.warn("messages were dropped unreceived", slog.Int("messages", int(n)))
		ep.forgetUnreceived()
	}
}

// forgetUnreceived leaves only NotifyDisconnect to tell of them.
func (ep *Endpoint) forgetUnreceived() {
	if n := ep.end.unreceived; n > 0 {
		ep.end.cause = cmp.Or(ep.end.cause, disconnected(errUnreceived(n)))
		ep.awaitReceives(0)
	}
}

// sentEarly follows the first Send or Write that succeeds before the peer may have it. It takes ep.mu.
func (ep *Endpoint) sentEarly() {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.end.delivery = unconfirmed
	ep.provider.deliveries.begin()
}

// settled handles EventSettled, which may come after Free.
func (ep *Endpoint) settled(loss error) {
	if ep.end.delivery != unconfirmed {
		return
	}
	ep.end.settle(loss)
	if ep.end.delivery == lost {
		ep.provider.totals.add(func(t *Totals) { t.Undelivered++ })
		ep.warn("completed transfers may not have been delivered", slog.String("cause", loss.Error()))
	}
	ep.notifyWatchers()
	if ep.end.release == gone {
		ep.provider.deliveries.orphans.Add(-1)
		ep.leaveLossToClose()
	}
	ep.provider.deliveries.end()
}

// leaveLossToClose has the provider's Close report a loss that the user has not been told of,
// since a freed endpoint has no request left that could.
func (ep *Endpoint) leaveLossToClose() {
	if ep.end.delivery == lost {
		ep.provider.deliveries.lose(fmt.Errorf("the connection with %v: %w", ep.peer.remote, ep.end.tellLoss()))
	}
}
