package stress

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/endpoint"
)

// side is an end whose peer is in another process. It follows a script, and has the checks of
// any other end. Its steps are open, establish and play. If establish fails, close releases everything.
type side struct {
	script
	*end
	listener *endpoint.Listener
	cuts     *cuts
	receives []*request // those posted, the oldest first
	// issued counts the messages, each just before its transfers start.
	issued atomic.Int64
}

func (r *round) openSide(driver cm.Driver, own, other script) (*side, error) {
	driver, cuts := withCuts(byType(driver), own.CutSeed)
	p, err := endpoint.Open(driver, endpoint.Config{Sync: own.Sync, Workers: 2})
	if err != nil {
		return nil, err
	}
	ownPlan, otherPlan := own.plan(), other.plan()
	own.addTransfers(ownPlan, otherPlan)
	other.addTransfers(otherPlan, ownPlan)
	s := &side{script: own, cuts: cuts, end: r.newEnd(&host{Provider: p}, ownPlan, own.Name)}
	s.peer = &end{plan: otherPlan, revoked: true} // Nothing here can look into its memory.
	r.openPool(s.host, []*end{s.end}, own.Posted)
	if own.Listens {
		if s.listener, err = p.Listen(own.Address); err != nil {
			s.close(nil)
			return nil, err
		}
		s.Addr = s.listener.Addr().String()
	}
	return s, nil
}

// establish makes the connection. The active side needs the address at which the other listens.
func (s *side) establish(ctx context.Context, addr string) (err error) {
	if s.Listens {
		s.ep, err = s.getRequest(ctx)
	} else {
		s.ep, err = s.host.NewEndpoint()
	}
	if err != nil {
		return err
	}
	for i := 0; i < s.Posted && s.inbox == nil; i++ {
		s.receives = append(s.receives, s.postReceive())
	}
	if err := s.shakeHands(ctx, addr); err != nil {
		return err
	}
	s.note(func(r *record) { r.Established = true })
	return nil
}

func (s *side) getRequest(ctx context.Context) (*endpoint.Endpoint, error) {
	for {
		ep, err := s.listener.GetRequest(ctx)
		if err != nil || bytes.HasPrefix(ep.PrivateData(), s.peer.greeting) {
			return ep, err
		}
		ep.Free() // a stranger's request
	}
}

// play moves the data, and closes the provider. The end of the round's context cuts only its
// pauses short.
func (s *side) play() {
	ctx := s.round.ctx
	s.cuts.start(s.CutSeed, func() { s.note(func(r *record) { r.Cuts++ }) })
	received, issued, sent := make(chan struct{}), make(chan struct{}), make(chan struct{})
	issuing, stopIssuing := context.WithCancel(ctx)
	defer stopIssuing()
	s.round.running.Go(func() {
		defer close(received)
		s.receiveAll()
	})
	s.round.running.Go(func() {
		defer close(sent)
		requests := s.issueAll(issuing)
		close(issued)
		for _, req := range requests {
			s.awaitTransfer(req)
		}
		s.checkOrder(requests) // The process may not live until the audit.
	})

	await(ctx, sent, s.SendFor)
	if await(ctx, s.ended.Done(), s.Stay) {
		<-received // for the messages that are still held
		if s.inbox != nil {
			<-s.inbox.ended
		}
		s.note(func(r *record) { r.Stayed = true })
	}
	stopIssuing()
	<-issued
	s.cuts.stop()
	s.close(s.finish())
}

// issueAll starts the Writes and Sends, and waits for none. It stops early, between two
// messages, when ctx or the connection has ended.
func (s *side) issueAll(ctx context.Context) (own []*request) {
	for len(own) < len(s.transfers) && ctx.Err() == nil && pending(s.ended.Err()) {
		next := int(s.issued.Add(1)) * (s.Out.Writes + 1)
		for len(own) < next {
			own = append(own, s.issue(len(own), s.batchEnd(len(own), next))...)
		}
		sleep(ctx, s.Gap)
	}
	return own
}

// receiveAll posts a receive for each that succeeds, until no more can.
func (s *side) receiveAll() {
	for ; len(s.receives) > 0; s.receives = s.receives[1:] {
		if succeeded := s.awaitTransfer(s.receives[0]); succeeded {
			s.dawdle()
			s.receives = append(s.receives, s.postReceive())
		}
	}
}

// awaitTransfer reports whether req succeeded. It allows it to fail only with its connection.
func (s *side) awaitTransfer(req *request) bool {
	err := req.wait(context.Background())
	if err != nil && !errors.Is(err, cm.ErrDisconnected) && !errors.Is(err, net.ErrClosed) {
		s.fail("failed for no reason: %w", err)
	}
	return err == nil
}

// finish makes the script's ending, and returns the result of Shutdown if it calls that.
func (s *side) finish() error {
	issued := s.transfers[:int(s.issued.Load())*(s.Out.Writes+1)]
	if s.Ending == flushAndClose {
		s.flush(context.Background(), issued)
	}
	s.noteHangUp()
	deadline, cancel := context.WithTimeout(context.Background(), s.Deadline)
	defer cancel()
	switch s.Ending {
	case freeAndShutdown:
		s.free()
		return s.host.Shutdown(context.Background())
	case freeAndShutdownByDeadline:
		s.free()
		return s.host.Shutdown(deadline)
	case shutdownByDeadline:
		return s.host.Shutdown(deadline)
	case disconnectFlushAndClose:
		s.disconnect()
		s.flush(context.Background(), issued)
	}
	return nil
}

// close closes the provider, and makes the record final.
func (s *side) close(shutdown error) {
	closing, err := newClosing(s.host.Provider, errors.Join(shutdown, s.host.Close()))
	s.round.running.Wait()
	s.host.serving.Wait()
	_, leak := harness.Leaks(s.host.Provider)
	s.round.Check(errors.Join(err, leak))
	s.closeRegion()
	s.audit()
	s.note(func(r *record) { r.Closed, r.Closing = true, closing })
}

// await reports whether done was closed within d, and before ctx ended.
func await(ctx context.Context, done <-chan struct{}, d time.Duration) bool {
	if d == 0 {
		return false
	}
	select {
	case <-done:
		return true
	case <-time.After(d):
	case <-ctx.Done():
	}
	return false
}

func sleep(ctx context.Context, d time.Duration) { await(ctx, nil, d) }
