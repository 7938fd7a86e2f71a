package endpoint

import "github.com/wv/wv/cm"

// sink is the Endpoint as the transport sees it.
type sink Endpoint

// Event applies the state table. Device calls that follow are queued, in sync mode
// too, since a sink may not call the transport.
func (s *sink) Event(e cm.Event) {
	ep := (*Endpoint)(s)
	ep.mu.Lock()
	defer ep.mu.Unlock()
	switch {
	case e.Kind == cm.EventEnded:
		ep.ended(e.Err, e.Held)
	case e.Kind == cm.EventSettled:
		ep.settled(e.Err)
	case ep.stepped != ep.state:
		// It answers a call that has not been made.
	case e.Kind == cm.EventResolved && ep.move(onResolved):
		ep.work.Insert(&ep.step)
	case e.Kind == cm.EventReply && ep.move(onReply):
		ep.learn(e)
		ep.work.Insert(&ep.step)
	case e.Kind == cm.EventEstablished && ep.move(onEstablished):
		ep.established = true
		ep.learn(e)
		ep.finishHandshake(nil)
	}
}

// learn keeps what an event says, so that no accessor needs the id.
func (ep *Endpoint) learn(e cm.Event) {
	if ep.peerData == nil {
		ep.peerData = e.Data
	}
	if e.Remote != nil {
		ep.local, ep.remote = e.Local, e.Remote
	}
}
