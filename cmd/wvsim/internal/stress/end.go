package stress

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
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
	journal
	round *round
	host  *host
	name  string
	peer  *end
	done  chan struct{} // closed when it needs nothing more of the peer

	ep           *endpoint.Endpoint // nil if it never had one
	region       *endpoint.Region   // nil if that failed
	steps        int
	expected     int // the place in the peer's plan behind the last Send that has a receive
	firstMessage time.Time
	handshake    *request
	ended        *request // its NotifyDisconnect
	setUp        error    // why it had no endpoint, or RecvFrom or Reject failed

	inbox  *inbox                // nil unless it receives from its host's pool
	port   *irp.Port             // nil unless it waits there
	ported map[*irp.Request]bool // those whose completions the port has given

	inCallback atomic.Bool
	calledBack [2]atomic.Int64 // the number of the last successful transfer in each queue

	mu       sync.Mutex
	requests []*request
	buffers  []*endpoint.Region // of its large transfers
	revoked  bool               // the region is closed, and the memory poisoned
}

func (r *round) newEnd(h *host, p *plan, name string) *end {
	e := &end{plan: p, round: r, host: h, name: name, done: make(chan struct{})}
	if p.usesPort {
		e.port, e.ported = irp.NewPort(), map[*irp.Request]bool{}
	}
	var err error
	if e.region, err = h.Register(p.memory, p.access); r.Check(err) {
		e.Remote = e.region.Remote()
	}
	return e
}

func (e *end) fail(format string, args ...any) {
	e.round.Failf("%s: %w", e.name, fmt.Errorf(format, args...))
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
	e.live(e.round.listening.Listener.Addr().String())
}

// answer is the passive end's life.
func (e *end) answer() {
	defer e.free()
	e.checkGreeting(e.ep.PrivateData())
	if e.rejects {
		e.setUp = e.ep.Reject(e.greeting)
		return
	}
	e.live("")
}

// shakeHands connects to addr, or accepts if that is empty.
func (e *end) shakeHands(ctx context.Context, addr string) error {
	if e.inbox != nil && !e.joinPool() {
		return e.setUp
	}
	e.step(nil)
	if params := (cm.Params{PrivateData: e.greeting}); addr != "" {
		e.handshake = e.track(&request{Request: e.ep.Connect(addr, params)})
	} else {
		e.handshake = e.track(&request{Request: e.ep.Accept(params)})
	}
	e.step(e.handshake)
	if err := e.handshake.wait(ctx); err != nil {
		if rejected, ok := errors.AsType[*cm.RejectError](err); ok && e.peer.rejects && len(bytes.Trim(rejected.Data, "\x00")) > 0 {
			e.checkGreeting(rejected.Data) // Free rejects too, with no data
		}
		return err
	}
	e.checkGreeting(e.ep.PrivateData())
	e.ended = e.track(&request{Request: e.ep.NotifyDisconnect()})
	e.track(&request{Request: e.ep.NotifyDisconnect()}).Cancel() // changes nothing else
	return nil
}

// live follows the plan from the handshake to the ending.
func (e *end) live(addr string) {
	finished := sync.OnceFunc(func() { close(e.done) })
	defer finished()
	ctx := e.round.ctx

	e.grant()
	var receives []*request
	if !e.receivesLate {
		receives = e.receive()
	}
	if err := e.shakeHands(ctx, addr); err != nil {
		return // The audit judges it.
	}

	var own []*request
	for len(own) < len(e.transfers) {
		own = append(own, e.issue(len(own), e.batchEnd(len(own), len(e.transfers)))...)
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
		e.flush(ctx, e.transfers)
	case awaitPeer:
		err := e.ended.wait(ctx)
		if err != nil && e.undisturbed() && e.peer.undisturbed() {
			e.fail("the peer ended the connection in order, but: %w", err)
		}
	}
}

// receive posts a receive for each of the peer's Sends, unless they go to a pool.
func (e *end) receive() (receives []*request) {
	if e.inbox != nil {
		return nil
	}
	for range countSends(e.peer.transfers) {
		receives = append(receives, e.postReceive())
	}
	return receives
}

// nextMessage returns the peer's next Send, which is nil if there are no more, and the transfers
// between that and the last.
func (e *end) nextMessage() (sent *transfer, behind []transfer) {
	rest := e.peer.transfers[e.expected:]
	i := slices.IndexFunc(rest, func(t transfer) bool { return t.kind == cm.OpSend })
	if i < 0 {
		return nil, nil
	}
	e.expected += i + 1
	return &rest[i], rest[:i]
}

func (e *end) postReceive() *request {
	req := &request{transfer: &transfer{kind: cm.OpRecv}, afterEnd: e.ended != nil && e.ended.Err() == nil}
	if req.sent, req.behind = e.nextMessage(); req.sent != nil {
		req.data = req.sent.data
	}
	req.buf = make([]byte, min(len(req.data)+e.expected%2*100, e.host.Limits().MaxMessage))
	e.registerLarge(req.buf)
	req.Request = e.ep.RecvInfo(req.buf, &req.told)
	return e.track(req)
}

// dawdle follows each message that a slow receiver takes.
func (e *end) dawdle() {
	e.firstMessage = cmp.Or(e.firstMessage, time.Now())
	if time.Since(e.firstMessage) < e.slowFor {
		sleep(e.round.ctx, e.pace)
	}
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

// flush waits for a Flush that comes behind the transfers that were issued.
func (e *end) flush(ctx context.Context, issued []transfer) {
	_ = e.track(&request{Request: e.ep.Flush(), transfer: &transfer{kind: cm.OpFlush}, behind: issued}).wait(ctx)
}

// noteHangUp comes before a call that ends the connection.
func (e *end) noteHangUp() {
	if e.ep.State() != endpoint.Disconnected {
		e.note(func(r *record) { r.HungUp = true })
	}
}

func (e *end) disconnect() *request {
	e.noteHangUp()
	return e.track(&request{Request: e.ep.Disconnect()})
}

func (e *end) closeProvider() {
	e.round.cuts.stop() // A side whose peer closes while the wire is cut learns of that only after seconds.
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

// registerLarge makes a large buffer a region until closeRegion. Its transfer can do without.
func (e *end) registerLarge(b []byte) {
	if len(b) < largeSize {
		return
	}
	if region, err := e.host.Register(b, cm.Local); err == nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.buffers = append(e.buffers, region)
	}
}

func (e *end) closeBuffers() {
	e.mu.Lock()
	buffers := slices.Clone(e.buffers)
	e.mu.Unlock()
	for _, region := range buffers {
		e.round.Check(region.Close())
	}
}

func (e *end) closeRegion() {
	if e.region != nil {
		e.round.Check(e.region.Close())
	}
	e.closeBuffers()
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
			e.note(func(r *record) { r.Placed++ })
		}
	}
	e.revoked = true
	poison(e.memory)
}
