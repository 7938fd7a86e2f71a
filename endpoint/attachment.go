package endpoint

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
	"github.com/wv/wv/internal/poll"
)

// attachment is an endpoint's use of a receive pool.
type attachment struct {
	*dataPlane
	pool   *RecvPool
	member list.Node[attachment] // guarded by pool.mu
	ended  bool                  // the pool has been told; guarded by ep.mu

	// Guarded by the lock of pool.arrivals.
	received Count
	fed      *poll.Source // the source that knows of the pool
	detached bool
}

// RecvFrom has the endpoint's messages go to a pool of the same provider. It comes before
// Connect or Accept, and in place of any Recv.
func (ep *Endpoint) RecvFrom(pool *RecvPool) error {
	d := ep.dataPlane()
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.opError("receive from pool", ep.attach(d, pool))
}

func (ep *Endpoint) attach(d *dataPlane, pool *RecvPool) error {
	if pool == nil || pool.provider != ep.provider {
		return errors.New("the pool is not one of this provider's")
	}
	if err := ep.checkNoReceives(d); err != nil {
		return err
	}
	if open := pool.gate.Enter(); !open {
		return fmt.Errorf("the pool is closed: %w", net.ErrClosed)
	}
	defer pool.gate.Leave()
	a := &attachment{dataPlane: d, pool: pool}
	d.attachment.Store(a)
	if err := ep.prepare(func() error { return ep.id.RecvFrom(pool.inner, a) }); err != nil {
		d.attachment.Store(nil)
		return err
	}
	pool.mu.Lock()
	defer pool.mu.Unlock()
	pool.endpoints.PushBack(&a.member, a)
	pool.arrivals.Expect(d.pollSource())
	a.feed()
	return nil
}

// feed lets the endpoint's source know that the pool waits for it. On a link there is none before
// the connection is established, so it is called again then.
func (a *attachment) feed() {
	arrivals := a.pool.arrivals
	arrivals.Lock()
	defer arrivals.Unlock()
	if a.fed == nil && !a.detached {
		a.fed = a.pollSource()
		arrivals.Feed(a.fed, 1)
	}
}

func (a *attachment) detach() {
	arrivals := a.pool.arrivals
	arrivals.Lock()
	arrivals.Feed(a.fed, -1)
	a.fed, a.detached = nil, true
	arrivals.Unlock()
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	a.pool.endpoints.Remove(&a.member)
}

// checkNoReceives returns an error unless it is still open where the endpoint's messages go.
func (ep *Endpoint) checkNoReceives(d *dataPlane) error {
	switch {
	case ep.state != Idle && ep.state != Requested:
		return ep.refusal()
	case ep.preparing:
		return errPreparing
	case !d.takesReceives() || d.recvs.requests.Load() > 0:
		return fmt.Errorf("%w: the endpoint has a pool, a stream or receives already", ErrState)
	}
	return nil
}

// Received implements [cm.Receiver].
func (a *attachment) Received(slot int, message []byte, info cm.MessageInfo) {
	a.noteInvalidation(info)
	arrivals := a.pool.arrivals
	arrivals.Lock()
	defer arrivals.Unlock()
	a.received.add(one(len(message)))
	if slot < len(a.pool.releases) {
		a.pool.filled++
	}
	arrivals.PushLocked(arrival{from: a, slot: slot, bytes: message, info: info}, a.fed)
}

// notify tells the pool of the connection's end once that is due, and takes a freed endpoint off
// the pool's list. It needs ep.mu.
func (a *attachment) notify() {
	switch ep := a.ep; {
	case ep.end.release == gone:
		a.detach()
	case !a.ended && ep.due(opNotify):
		a.ended = true
		a.pool.arrivals.Push(arrival{from: a, slot: -1}, nil)
	}
}

// end returns the Err of the message that tells of the end.
func (a *attachment) end() error {
	a.ep.mu.Lock()
	defer a.ep.mu.Unlock()
	return a.ep.opError(opNotify, a.ep.end.outcome())
}

// losePool ends the connection because its pool is closing, and returns when it has ended.
func (ep *Endpoint) losePool() {
	ep.mu.Lock()
	ep.hangUp(onAbort, errPoolClosed, errPoolClosed)
	ended := ep.await(opDisconnect)
	ep.mu.Unlock()
	_ = ended.Wait(context.Background()) // for a Disconnect or Free that is under way
}
