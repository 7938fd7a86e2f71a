package endpoint

import (
	"context"
	"errors"
	"sync"

	"github.com/wv/wv/irp"
)

// Close ends the listeners, endpoints, receive pools, registrations, workers and transport, in that
// order. Pending requests fail with [net.ErrClosed]. It does not wait for callbacks.
// It waits for a peer only to deliver what has completed: for up to 30 seconds, or 5 without
// progress.
//
// The error matches [cm.ErrUndelivered] if any connection since Open may have lost Sends or
// Writes that had succeeded, unless its own Flush or NotifyDisconnect has said so.
//
// Close may be called again, from many goroutines and from any callback, and each
// call returns only when the teardown is done.
func (p *Provider) Close() error {
	return p.closer.do(func() error {
		p.closeListeners(closing)
		for _, c := range p.plainConns() {
			c.abort()
		}
		p.freeAll(p.Endpoints())
		p.handshakes.deadlines.alarm.Stop()
		err := errors.Join(p.closePools(), p.memory.Close())
		p.queue.Close()
		err = errors.Join(err, p.transport.Close(p.hurried), p.deliveries.err())
		p.log.close()
		return p.opError("close", nil, err)
	})
}

// Shutdown closes the listeners, and waits until every connection and handshake has ended,
// the messages that had arrived are received, and what was sent is delivered. Delivery goes on
// for as long as the peer makes progress, and for 3 minutes without. Outgoing connections can
// still be made meanwhile. It then calls Close, and returns its error.
//
// If ctx ends first, Close gives delivery only a moment more, and the error also matches ctx's.
func (p *Provider) Shutdown(ctx context.Context) error {
	stop := context.AfterFunc(ctx, p.hurry)
	defer stop()
	p.closeListeners(draining)
	err := p.drain(ctx)
	return errors.Join(p.opError("shutdown", nil, err), p.Close())
}

func (p *Provider) drain(ctx context.Context) error {
	for _, c := range p.plainConns() {
		select {
		case <-c.closed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for {
		ends, settled := p.watchConnections(), p.deliveries.pending()
		switch {
		case len(ends) > 0:
			if err := irp.WaitAll(ctx, ends...); err != nil && ctx.Err() != nil {
				return ctx.Err()
			}
		case settled == nil:
			return nil
		default:
			select {
			case <-settled:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// watchConnections returns a request for the end of each live connection.
func (p *Provider) watchConnections() (ends []*irp.Request) {
	for _, ep := range p.Endpoints() {
		ep.mu.Lock()
		if ep.state != Idle && ep.state != Freed && !ep.due(opShutdown) {
			ends = append(ends, ep.await(opShutdown))
		}
		ep.mu.Unlock()
	}
	return ends
}

// closeListeners moves on to stage s. For closing, it also lets the calls already
// under way finish. Draining admits new ones, so there it could wait for ever.
func (p *Provider) closeListeners(s stage) {
	p.mu.Lock()
	p.stage = max(p.stage, s)
	for s == closing && p.callers > 0 {
		p.quiet.Wait()
	}
	listeners := p.listeners.Values()
	p.mu.Unlock()
	for _, l := range listeners {
		l.close()
	}
}

func (p *Provider) closePools() (err error) {
	p.mu.Lock()
	pools := p.pools.Values()
	p.mu.Unlock()
	for _, pool := range pools {
		err = errors.Join(err, pool.close())
	}
	return err
}

// freeAll shuts the endpoints first, so that none reacts to another's end. Then it
// frees in parallel, since a device may be slow to destroy an id. Those that are in a
// device call go last, so that however many they are, they keep no other waiting.
func (p *Provider) freeAll(endpoints []*Endpoint) {
	var idle, busy []*Endpoint
	for _, ep := range endpoints {
		ep.mu.Lock()
		ep.move(onFree)
		if ep.inCall() {
			busy = append(busy, ep)
		} else {
			idle = append(idle, ep)
		}
		ep.mu.Unlock()
	}
	next := make(chan *Endpoint, len(endpoints))
	for _, ep := range append(idle, busy...) {
		next <- ep
	}
	close(next)
	var freeing sync.WaitGroup
	for range min(len(endpoints), p.config.Workers+1) {
		freeing.Go(func() {
			for ep := range next {
				ep.free()
			}
		})
	}
	freeing.Wait()
}
