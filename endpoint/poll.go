package endpoint

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/poll"
)

// poller is an id that is polled by itself, as its waiters see it.
type poller struct {
	ep     *Endpoint
	inner  cm.Poller
	source poll.Source
}

// usePoller takes the id's, which may be nil. A link guards its own against the end of any connection.
func (d *dataPlane) usePoller(inner cm.Poller) {
	switch inner := inner.(type) {
	case nil:
	case poll.Shared:
		d.shared = inner
	default:
		d.own = &poller{ep: d.ep, inner: inner}
		d.own.source.Poller = d.own
	}
}

// pollSource returns nil if the transport cannot be polled, or not yet.
func (d *dataPlane) pollSource() *poll.Source {
	switch {
	case d.shared != nil:
		return d.shared.Source()
	case d.own != nil:
		return &d.own.source
	}
	return nil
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
		progress = p.inner.Poll()
	}
	return progress
}

func (p *poller) Rest() {
	if open := p.ep.gate.Enter(); open {
		defer p.ep.gate.Leave()
		p.inner.Rest()
	}
}
