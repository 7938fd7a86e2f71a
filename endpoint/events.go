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
	switch e.Kind {
	case cm.EventEnded:
		ep.ended(e.Err, e.Held)
	case cm.EventSettled:
		ep.settled(e.Err)
	case cm.EventResolved:
		ep.advance(onResolved, cm.Event{})
	case cm.EventReply:
		ep.advance(onReply, e)
	case cm.EventEstablished:
		ep.advance(onEstablished, e)
	}
}

// advance takes the handshake one step on, unless the event answers a call that has not been made.
func (ep *Endpoint) advance(in input, e cm.Event) {
	h := ep.handshake
	if h == nil || h.stepped != ep.state {
		return
	}
	if moved := ep.move(in); !moved {
		return
	}
	ep.peer.learn(e)
	if in == onEstablished {
		ep.established = true
		if a := ep.data.Load().pool(); a != nil {
			a.feed()
		}
		ep.finishHandshake(nil)
	} else {
		h.owner.Insert(&h.step)
	}
}
