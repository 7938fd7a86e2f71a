package stress

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// end is one side of a connection, which follows its plan on one goroutine.
type end struct {
	*plan
	round *round
	host  *host
	name  string
	peer  *end
	done  chan struct{} // closed when it needs nothing more of the peer

	ep        *endpoint.Endpoint // nil if it never had one
	region    *endpoint.Region   // nil if that failed
	remote    cm.Remote
	grants    bool // the peer gets a grant in place of the region's key, where it can
	steps     int
	handshake *request
	ended     *request // its NotifyDisconnect
	setUp     error    // why it had no endpoint, or RecvFrom or Reject failed

	inbox  *inbox                // nil unless it receives from its host's pool
	port   *irp.Port             // nil unless it waits there
	ported map[*irp.Request]bool // those whose completions the port has given

	hungUp     atomic.Bool // it called Disconnect while the connection was up
	inCallback atomic.Bool
	calledBack [2]atomic.Int64 // the number of the last successful transfer in each queue

	mu       sync.Mutex
	requests []*request
	revoked  bool // the region is closed, and the window poisoned
	placed   int  // how many of the peer's Writes the window had by then
}

func (r *round) newEnd(h *host, p *plan, role string, number int) *end {
	e := &end{plan: p, round: r, host: h, name: fmt.Sprint(role, " ", number), done: make(chan struct{}), grants: number%2 == 0}
	if p.usesPort {
		e.port, e.ported = irp.NewPort(), map[*irp.Request]bool{}
	}
	var err error
	if e.region, err = h.Register(p.window, p.access); r.ok(err) {
		e.remote = e.region.Remote()
	}
	return e
}

func (e *end) fail(format string, args ...any) {
	e.round.fail("%s: %w", e.name, fmt.Errorf(format, args...))
}

// connect is the active end's life.
func (e *end) connect() {
	if e.round.unlistened.Load() { // the address may be someone else's by now
		return
	}
	if e.ep, e.setUp = e.host.NewEndpoint(); e.setUp != nil {
		return
	}
	defer e.free()
	e.live(func() *irp.Request {
		return e.ep.Connect(e.round.listener.Addr().String(), cm.Params{PrivateData: e.greeting})
	})
}

// answer is the passive end's life.
func (e *end) answer() {
	defer e.free()
	e.checkGreeting(e.ep.PrivateData())
	if e.rejects {
		e.setUp = e.ep.Reject(e.greeting)
		return
	}
	e.live(func() *irp.Request { return e.ep.Accept(cm.Params{PrivateData: e.greeting}) })
}

func (e *end) live(shake func() *irp.Request) {
	finished := sync.OnceFunc(func() { close(e.done) })
	defer finished()
	ctx := e.round.ctx

	if e.inbox != nil && !e.joinPool() {
		return
	}
	e.grant()
	var receives []*request
	if !e.receivesLate {
		receives = e.receive()
	}
	e.step(nil)
	e.handshake = e.track(&request{Request: shake()})
	e.step(e.handshake)
	if err := e.handshake.wait(ctx); err != nil {
		if rejected, ok := errors.AsType[*cm.RejectError](err); ok && e.peer.rejects && len(bytes.Trim(rejected.Data, "\x00")) > 0 {
			e.checkGreeting(rejected.Data) // Free rejects too, with no data
		}
		return
	}
	e.checkGreeting(e.ep.PrivateData())
	e.ended = e.track(&request{Request: e.ep.NotifyDisconnect()})
	e.track(&request{Request: e.ep.NotifyDisconnect()}).Cancel() // changes nothing else

	var own []*request
	for len(own) < len(e.transfers) {
		own = append(own, e.issue(len(own), e.batchEnd(len(own)))...)
	}
	if e.receivesLate {
		receives = e.receive()
	}
	for _, req := range append(own, receives...) {
		_ = req.wait(ctx) // audit judges the results
		e.step(req)
	}
	if e.inbox != nil {
		e.awaitMessages(ctx)
	}

	finished()
	select {
	case <-e.peer.done:
	case <-e.ended.Done():
	case <-ctx.Done():
	}
	switch e.ending {
	case disconnectFirst:
		_ = e.disconnect().wait(ctx)
	case disconnectAndFlush:
		e.disconnect()
		_ = e.track(&request{Request: e.ep.Flush(), transfer: &transfer{kind: cm.OpFlush}, behind: e.transfers}).wait(ctx)
	case awaitPeer:
		err := e.ended.wait(ctx)
		if err != nil && e.undisturbed() && e.peer.undisturbed() {
			e.fail("the peer ended the connection in order, but: %w", err)
		}
	}
}

// receive posts a receive for each of the peer's Sends, unless they go to a pool.
func (e *end) receive() (receives []*request) {
	last := 0
	for i := range e.peer.transfers {
		t := &e.peer.transfers[i]
		if t.kind != cm.OpSend || e.inbox != nil {
			continue
		}
		req := &request{
			transfer: &transfer{kind: cm.OpRecv, data: t.data},
			buf:      make([]byte, min(len(t.data)+i%2*100, e.host.Limits().MaxMessage)),
			sent:     t,
			behind:   e.peer.transfers[last:i],
			afterEnd: e.ended != nil && e.ended.Err() == nil,
		}
		req.Request = e.ep.RecvInfo(req.buf, &req.told)
		receives, last = append(receives, e.track(req)), i
	}
	return receives
}

// step has the mishap happen if its time has come. The latest request may be nil.
func (e *end) step(latest *request) {
	e.ep.Stats() // A scrape may meet any mishap.
	if e.steps++; e.mishap.call == nothing || e.steps != e.mishap.after+1 {
		return
	}
	e.round.counts.Disruptions.Add(1)
	switch {
	case e.mishap.from == callback && latest != nil:
		e.onComplete(latest, func(error) { e.disrupt(latest) })
	case e.mishap.from == goroutine:
		e.round.running.Go(func() { e.disrupt(latest) })
	default:
		e.disrupt(latest)
	}
}

func (e *end) disrupt(latest *request) {
	switch e.mishap.call {
	case cancelRequest:
		if latest != nil {
			latest.Cancel()
		}
	case disconnect:
		e.disconnect()
	case free:
		e.free()
	case closeRegion:
		e.closeRegion()
	case closeListener:
		e.round.closeListener()
	case closePool:
		e.host.closedEarly.Store(true)
		e.round.closePool(e.host)
	case closeProvider, shutdown:
		e.closeProvider()
	}
}

func (e *end) disconnect() *request {
	if e.ep.State() != endpoint.Disconnected {
		e.hungUp.Store(true)
	}
	return e.track(&request{Request: e.ep.Disconnect()})
}

func (e *end) closeProvider() {
	e.host.closedEarly.Store(true)
	if e.host == &e.round.server {
		e.round.unlistened.Store(true)
	}
	e.afterTeardown("Close", func() {
		// The round's own Close gives the same result again, and that one is judged.
		if e.mishap.call == closeProvider {
			_ = e.host.Close()
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
		defer cancel()
		_ = e.host.Shutdown(ctx)
	})
}

func (e *end) free() { e.afterTeardown("Free", e.ep.Free) }

func (e *end) closeRegion() {
	if e.region != nil {
		e.round.ok(e.region.Close())
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.revoked {
		return
	}
	for _, t := range e.peer.transfers {
		if e.lacks(t) {
			break
		}
		if t.kind == cm.OpWrite {
			e.placed++
		}
	}
	e.revoked = true
	poison(e.window)
}
