package stress

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// side follows a script, in this process or in the peer's. Its steps are open, establish and
// play. If one of the first two fails, closing the provider releases everything.
type side struct {
	script
	journal
	provider *endpoint.Provider
	listener *endpoint.Listener
	region   *endpoint.Region
	ep       *endpoint.Endpoint
	remote   cm.Remote // the peer's region
	ended    *irp.Request
	receives []receive          // those posted, the oldest first
	pool     *endpoint.RecvPool // in place of those

	// issued counts the calls of Send, each just before it is made.
	issued atomic.Int64
}

type receive struct {
	*irp.Request
	buf      []byte
	afterEnd bool // it was posted when NotifyDisconnect had succeeded
}

func (s *side) open(driver cm.Driver) (err error) {
	s.provider, err = endpoint.Open(driver, endpoint.Config{Sync: s.Sync, Workers: 2})
	if err != nil {
		return err
	}
	s.region, err = s.provider.Register(make([]byte, 1+s.In.Messages*s.In.Writes*s.In.WriteSize), cm.RemoteWrite)
	if err == nil && s.Listens {
		s.listener, err = s.provider.Listen(s.Addr)
	}
	if err != nil {
		return errors.Join(err, s.provider.Close())
	}
	if s.Listens {
		s.update(func(r *record) { r.Addr = s.listener.Addr().String() })
	}
	return nil
}

func (s *side) establish(ctx context.Context) (err error) {
	if s.Listens {
		s.ep, err = s.getRequest(ctx)
	} else {
		s.ep, err = s.provider.NewEndpoint()
	}
	if err != nil {
		return err
	}
	if err := s.expectMessages(); err != nil {
		return err
	}
	var params cm.Params
	params.PrivateData, _ = s.region.Remote().AppendBinary([]byte(s.Token)) // never fails
	if s.Listens {
		err = s.ep.Accept(params).Wait(ctx)
	} else {
		err = s.ep.Connect(s.Addr, params).Wait(ctx)
	}
	if err != nil {
		return err
	}
	s.ended = s.ep.NotifyDisconnect()
	s.update(func(r *record) { r.Established = true })
	return s.remote.UnmarshalBinary(bytes.TrimPrefix(s.ep.PrivateData(), []byte(s.Token)))
}

func (s *side) expectMessages() (err error) {
	if !s.Pooled {
		for range s.Posted {
			s.post(make([]byte, s.In.Size))
		}
		return nil
	}
	if s.pool, err = s.provider.NewRecvPool(s.Posted, max(s.In.Size, 1)); err != nil {
		return err
	}
	return s.ep.RecvFrom(s.pool)
}

func (s *side) getRequest(ctx context.Context) (*endpoint.Endpoint, error) {
	for {
		ep, err := s.listener.GetRequest(ctx)
		if err != nil || bytes.HasPrefix(ep.PrivateData(), []byte(s.Token)) {
			return ep, err
		}
		ep.Free() // a stranger's request
	}
}

// play moves the data, and closes the provider. The end of ctx cuts only its pauses short.
func (s *side) play(ctx context.Context) {
	var receiving, sending sync.WaitGroup
	receiving.Go(func() { s.receive(ctx) })
	issuing, stopIssuing := context.WithCancel(ctx)
	defer stopIssuing()
	issued, sent := make(chan struct{}), make(chan struct{})
	sending.Go(func() {
		defer close(sent)
		requests := s.issue(issuing)
		close(issued)
		s.collect(requests)
	})

	await(ctx, sent, s.SendFor)
	if await(ctx, s.ended.Done(), s.Stay) {
		receiving.Wait() // for the messages that are still held
		s.update(func(r *record) { r.Stayed = true })
	}
	stopIssuing()
	<-issued
	err := s.end()
	sending.Wait()
	receiving.Wait()

	closed, err := newClosing(s.provider, err)
	if err = errors.Join(err, leaked(s.provider, "Close")); err != nil {
		s.fail("%v", err)
	}
	s.update(func(r *record) {
		r.Closed, r.Closing = true, closed
		r.Account.Placed = s.placed(0, s.In.Messages*s.In.Writes)
		r.Account.EndedNil = s.ended.Err() == nil
		r.Account.Told = r.Account.Told || errors.Is(s.ended.Err(), cm.ErrUndelivered)
	})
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

// end makes the script's ending, and returns the result of Close or Shutdown.
func (s *side) end() error {
	if s.Ending == flushAndClose {
		s.flush()
	}
	if s.ep.State() != endpoint.Disconnected {
		s.update(func(r *record) { r.Account.HungUp = true })
	}
	deadline, cancel := context.WithTimeout(context.Background(), s.Deadline)
	defer cancel()
	switch s.Ending {
	case freeAndShutdown:
		s.ep.Free()
		return s.provider.Shutdown(context.Background())
	case freeAndShutdownByDeadline:
		s.ep.Free()
		return s.provider.Shutdown(deadline)
	case shutdownByDeadline:
		return s.provider.Shutdown(deadline)
	case disconnectFlushAndClose:
		s.ep.Disconnect()
		s.flush()
	}
	return s.provider.Close()
}

// flush needs the last Send to have been issued.
func (s *side) flush() {
	err := s.ep.Flush().Wait(context.Background())
	s.update(func(r *record) {
		r.Account.Told = r.Account.Told || errors.Is(err, cm.ErrUndelivered)
		if err == nil {
			r.Account.Flushed = int(s.issued.Load())
		}
	})
}
