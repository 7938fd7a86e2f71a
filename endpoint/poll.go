package endpoint

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/poll"
)

// poller is the Endpoint as its waiters see it.
type poller Endpoint

// setID is called before anyone else can use the endpoint.
func (ep *Endpoint) setID(id cm.ID) {
	ep.id = id
	ep.hasID.Store(true)
	ep.poller = id.Poller()
	ep.source.Poller = (*poller)(ep)
}

// pollSource returns nil if the transport cannot be polled.
func (ep *Endpoint) pollSource() *poll.Source {
	if ep.poller == nil {
		return nil
	}
	return &ep.source
}

// Source lets package irp poll for the transfer.
func (t *ticket) Source() *poll.Source { return t.queue.ep.pollSource() }

// Source does the same for a Flush. The other watchers may wait for long.
func (w *watcher) Source() *poll.Source {
	if w.op != opFlush {
		return nil
	}
	return w.ep.pollSource()
}

func (p *poller) Poll() (progress bool) {
	if open := p.gate.Enter(); open {
		defer p.gate.Leave()
		progress = p.poller.Poll()
	}
	return progress
}

func (p *poller) Rest() {
	if open := p.gate.Enter(); open {
		defer p.gate.Leave()
		p.poller.Rest()
	}
}
