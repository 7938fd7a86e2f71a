package endpoint

import (
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
)

const (
	maxPolls   = 128 // some tens of microseconds
	maxBackoff = 8
)

// polling decides whether a waiter polls before it sleeps. Being woken by another
// goroutine costs as much as a round trip on loopback, but polling for a message that
// is far off only burns time. So each miss doubles the number of waits that don't poll.
// Updates may race, which only blurs that.
type polling struct {
	backoff, skip atomic.Int32
}

func (p *polling) due() bool { return p.skip.Load() <= 0 || p.skip.Add(-1) < 0 }

func (p *polling) record(hit bool) {
	switch backoff := p.backoff.Load(); {
	case !hit:
		p.skip.Store(1 << backoff)
		p.backoff.Store(min(backoff+1, maxBackoff))
	case backoff > 0:
		p.backoff.Store(backoff - 1)
	}
}

// Poll implements [irp.Poller].
func (t *transfer) Poll(req *irp.Request) {
	ep := t.ep
	poller, ok := ep.id.(cm.Poller)
	if !ok || t.op.Kind != cm.OpRecv || !ep.provider.polling.due() {
		return
	}
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.state != Connected {
		return
	}
	ep.enter()
	for polls := 0; polls < maxPolls && req.Err() == irp.ErrPending; polls++ { //nolint:errorlint // never wrapped
		poller.Poll()
	}
	ep.leave()
	ep.provider.polling.record(t.done)
}
