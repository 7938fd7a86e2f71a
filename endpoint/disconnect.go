package endpoint

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
)

// Disconnect ends the connection or handshake in order, without waiting for the
// peer. Completed Sends still reach it, and Flush waits for that. Pending transfers fail
// with [cm.ErrDisconnected], and messages that wait for a receive are dropped. If the
// connection has ended already, the request succeeds. The endpoint still needs Free.
func (ep *Endpoint) Disconnect() *irp.Request {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.handshake != nil {
		ep.broke(errCancelled) // The request's own error would count as the peer's doing.
	}
	switch ended := ep.hangUp(onDisconnect, nil, cm.ErrDisconnected); {
	case ended:
		return ep.completed(nil)
	case ep.state != Disconnecting && ep.state != Disconnected:
		return ep.completed(ep.opError(opDisconnect, ep.refusal()))
	case ep.held.messages > 0:
		ep.disconnect()
		ep.dropHeld()
		ep.notifyWatchers()
	}
	return ep.await(opDisconnect)
}

// NotifyDisconnect returns a request that completes when the connection or its handshake
// has ended. The result is nil only if one side ended it in order, and nothing is known to
// be missing. Otherwise it matches the cause, and these if they apply:
//
//   - [cm.ErrUnreceived], if messages have arrived and are not received. The request waits for
//     them while a receive is posted at least every 2 seconds, or every 500 ms after a failure.
//     They can still be received afterwards, unless this side's Disconnect has dropped them.
//   - [cm.ErrUndelivered], if the peer has gone without Sends or Writes that had succeeded.
//     After this side's Disconnect, their delivery may still go on: see Flush.
//
// Cancelling the request changes nothing else.
func (ep *Endpoint) NotifyDisconnect() *irp.Request {
	ep.source.Rest() // The end may be there already.
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.state == Idle || ep.state == Freed {
		return ep.completed(ep.opError(opNotify, ep.refusal()))
	}
	return ep.await(opNotify)
}

// hangUp ends the connection for the given cause, and reports whether the table allowed
// that. A pending Connect or Accept gets result, by which a failure is counted too.
// It needs ep.mu, and releases it meanwhile.
func (ep *Endpoint) hangUp(in input, cause, result error) bool {
	if !ep.move(in) {
		return false
	}
	ep.cause = cause
	if ep.established && cause != nil {
		ep.broke(result)
	}
	ep.finishHandshake(result)
	ep.disconnect()
	return true
}

// disconnect calls the device on this goroutine, so that it needs no idle worker.
// It needs ep.mu, and releases it meanwhile.
func (ep *Endpoint) disconnect() {
	ep.enter()
	ep.id.Disconnect(nil)
	ep.leave()
	ep.ended(nil, 0)
}

// ended is the one way into Disconnected. The transport holds that many messages, unless
// this side has ended the connection and so dropped them. It needs ep.mu.
func (ep *Endpoint) ended(err error, messages int) {
	if messages > 0 && (ep.state == Disconnecting || ep.state == Freed) {
		ep.held.messages = int32(messages)
		ep.dropHeld()
		messages = 0
	}
	if transitions[ep.state][onEnded] == 0 {
		return
	}
	if ep.state != Disconnecting && (err != nil || ep.state != Connected) {
		ep.cause = disconnected(err)
	}
	if ep.state == Requested || ep.state == Connected && err != nil {
		ep.broke(disconnected(err))
	}
	ep.delivery.peerLeft = ep.state == Connected && err == nil
	ep.move(onEnded)
	ep.hold(int32(messages))
	ep.finishHandshake(ep.handshake.failure(err))
	ep.notifyWatchers()
}
