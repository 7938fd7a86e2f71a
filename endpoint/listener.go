package endpoint

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/hostport"
	"github.com/wv/wv/internal/list"
)

// Listener receives connection requests at one address.
type Listener struct {
	provider *Provider
	inner    cm.Listener
	addr     net.Addr
	member   list.Node[Listener] // guarded by provider.mu
	closer   closer

	takePlain *func(*PlainConn) // may point to nil; a plain func would make the type incomparable

	mu       sync.Mutex
	backlog  chan *Endpoint // sent to with mu held
	stopped  chan struct{}  // closed when err is set
	err      error
	reserved atomic.Int32 // places in the backlog that Hold and plain clients have taken
}

// Listen starts to receive requests at host:port. An empty host means every local
// address, and port 0 picks a free port.
func (p *Provider) Listen(addr string) (*Listener, error) {
	l, err := p.listen(addr, nil)
	return l, p.opError("listen", typedAddr(addr), err)
}

func (p *Provider) listen(addr string, takePlain func(*PlainConn)) (*Listener, error) {
	if _, _, err := hostport.Split(addr); err != nil {
		return nil, err
	}
	if !p.enter(draining) {
		return nil, net.ErrClosed
	}
	defer p.leave()
	l := &Listener{provider: p, takePlain: &takePlain, backlog: make(chan *Endpoint, p.config.Backlog), stopped: make(chan struct{})}
	var err error
	if l.inner, err = p.transport.Listen(addr, (*listenSink)(l)); err != nil {
		return nil, err
	}
	bound := l.inner.Addr()
	l.mu.Lock() // A client may be dropped already.
	l.addr = bound
	l.mu.Unlock()
	p.mu.Lock()
	p.listeners.PushBack(&l.member, l)
	late := p.stage >= draining
	p.mu.Unlock()
	if late {
		l.close()
		return nil, net.ErrClosed
	}
	p.ledger.Add("listener", l)
	return l, nil
}

// Addr returns the listening address, with the port that was picked.
func (l *Listener) Addr() net.Addr { return l.addr }

// GetRequest waits for the next incoming connection. The caller answers it with
// Accept or Reject, and frees it. Should the peer give up meanwhile, those fail with
// [cm.ErrDisconnected].
//
// GetRequest fails only when ctx ends, the listener is closed or its device is
// removed, and never because of a peer.
func (l *Listener) GetRequest(ctx context.Context) (*Endpoint, error) {
	ep, err := l.next(ctx)
	if err != nil {
		return nil, l.provider.opError("get request", l.addr, err)
	}
	l.provider.ledger.Add("endpoint", ep)
	return ep, nil
}

func (l *Listener) next(ctx context.Context) (*Endpoint, error) {
	select {
	case <-l.stopped:
		return nil, l.err
	default:
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	select { // cheaper than the wait below, which locks three channels
	case ep := <-l.backlog:
		return ep, nil
	default:
	}
	select {
	case ep := <-l.backlog:
		return ep, nil
	case <-l.stopped:
		return nil, l.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// claim says whether an application has taken a connection. See [Listener.Hold].
type claim bool

const claimed, unclaimed claim = false, true

// Hold is for a server that accepts clients before its application takes them, as package rdmanet
// does. Until release is called, ep keeps a place in the backlog, and Shutdown waits for it. If it
// is freed before that, its client's end is not orderly, and it is counted and logged as dropped.
//
// release reports whether the endpoint is still there. It may be called again.
func (l *Listener) Hold(ep *Endpoint) (release func() bool) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.claim == claimed {
		ep.claim = unclaimed
		l.reserved.Add(1)
	}
	return func() bool {
		ep.mu.Lock()
		defer ep.mu.Unlock()
		if ep.claim == unclaimed {
			ep.claim = claimed
			l.reserved.Add(-1)
			ep.notifyWatchers()
		}
		return ep.end.release == unfreed
	}
}

// Close frees the address, fails GetRequest with [net.ErrClosed], and refuses the
// requests that nobody has taken, with [cm.ErrRefused]. It leaves the
// others alone. It may be called again, and each call returns only when all that is done.
func (l *Listener) Close() error {
	l.close()
	l.provider.ledger.Remove(l)
	return nil
}

func (l *Listener) close() {
	_ = l.closer.do(func() error {
		(*listenSink)(l).Fail(net.ErrClosed)
		l.inner.Destroy()
		var untaken []*Endpoint
		for len(l.backlog) > 0 {
			select {
			case ep := <-l.backlog:
				_ = ep.Refuse() // The client may have gone.
				untaken = append(untaken, ep)
			default: // a GetRequest was quicker
			}
		}
		p := l.provider
		p.freeAll(untaken)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.listeners.Remove(&l.member)
		return nil
	})
}

// listenSink is the Listener as the transport sees it.
type listenSink Listener

// Request also takes what comes while the listener closes. If it were refused before the address
// is free, the client's next try could come here again.
func (l *listenSink) Request(id cm.ID, e cm.Event) cm.Sink {
	p := l.provider
	ep := p.newEndpoint(Requested)
	ep.setID(id)
	ep.peer.learn(e)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.full() || p.add(ep) != nil {
		if l.err == nil {
			p.totals.add(func(t *Totals) { t.BacklogDrops++ })
		}
		return nil
	}
	l.backlog <- ep
	return (*sink)(ep)
}

// full needs l.mu.
func (l *listenSink) full() bool { return len(l.backlog)+int(l.reserved.Load()) >= cap(l.backlog) }

func (l *listenSink) Fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.err = err
		close(l.stopped)
	}
}
