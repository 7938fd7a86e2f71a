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
	ep.giveUpHandshake(errCancelled)
	switch ended := ep.hangUp(onDisconnect, nil, cm.ErrDisconnected); {
	case ended:
		return ep.completed(nil)
	case ep.state != Disconnecting && ep.state != Disconnected:
		return ep.completed(ep.opError(opDisconnect, ep.refusal()))
	case ep.end.unreceived > 0:
		ep.disconnect()
		ep.discardUnreceived()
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
	if d := ep.data.Load(); d != nil && d.pollSource() != nil {
		d.pollSource().HandBack() // The end may be there already.
	}
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.state == Idle || ep.state == Freed {
		return ep.completed(ep.opError(opNotify, ep.refusal()))
	}
	return ep.await(opNotify)
}
