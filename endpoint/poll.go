package endpoint

import (
	"github.com/wv/wv/internal/poll"
)

// poller is the data plane as its waiters see it.
type poller dataPlane

// pollSource returns nil if the transport cannot be polled.
func (d *dataPlane) pollSource() *poll.Source {
	if d.poller == nil {
		return nil
	}
	return &d.source
}

// Source lets package irp poll for the transfer.
func (t *ticket) Source() *poll.Source { return t.queue.pollSource() }

// Source does the same for a Flush. The other watchers may wait for long.
func (w *watcher) Source() *poll.Source {
	if w.op != opFlush {
		return nil
	}
	return w.ep.data.Load().pollSource()
}

func (p *poller) Poll() (progress bool) {
	if open := p.ep.gate.Enter(); open {
		defer p.ep.gate.Leave()
		progress = p.poller.Poll()
	}
	return progress
}

func (p *poller) Rest() {
	if open := p.ep.gate.Enter(); open {
		defer p.ep.gate.Leave()
		p.poller.Rest()
	}
}
