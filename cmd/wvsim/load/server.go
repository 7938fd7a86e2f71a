package load

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// drainTimeout is how long the server waits to see the client's last Free.
const drainTimeout = 10 * time.Second

// onlyWith turns away the clients of other runs, which might never disconnect.
func onlyWith(token []byte, accept func(*endpoint.Endpoint)) harness.Handler {
	return func(ep *endpoint.Endpoint) func(context.Context) {
		if string(ep.PrivateData()) == scoutData {
			return harness.AcceptUntilEnd(ep)
		}
		if data := ep.PrivateData(); len(data) >= dataSize && bytes.HasPrefix(data, token) {
			accept(ep)
		} else {
			ep.Free()
		}
		return nil
	}
}

// server is the passive side of a bench. It frees an endpoint only after the client
// has, since on TCP that order leaves no socket in TIME_WAIT.
type server struct {
	epoch       time.Time
	answers     chan answer
	calls       calls
	failures    harness.Failures
	finishers   sync.WaitGroup
	stopWaiting context.CancelFunc
}

// answer is an Accept that has been issued.
type answer struct {
	ep     *endpoint.Endpoint
	accept *irp.Request
}

func newServer(inFlight int) *server {
	// Requests arrive in any order. Before the client gets to free a connection, it
	// may need a window of earlier ones accepted, and start a window of later ones.
	return &server{epoch: time.Now(), answers: make(chan answer, 2*inFlight)}
}

// start starts the finishers, which run until drain. Once run has ended the client breaks its
// handshakes off, which is then no failure.
func (s *server) start(run context.Context, finishers int) {
	var waiting context.Context
	waiting, s.stopWaiting = context.WithCancel(context.Background())
	for range finishers {
		s.finishers.Go(func() {
			for a := range s.answers {
				if err := a.finish(waiting); err != nil && run.Err() == nil {
					s.failures.Check(err)
				}
			}
		})
	}
}

// drain returns when every endpoint is freed. The client has freed all of its own.
func (s *server) drain(stopAccepting func()) {
	defer s.stopWaiting()
	defer time.AfterFunc(drainTimeout, s.stopWaiting).Stop()
	stopAccepting()
	close(s.answers)
	s.finishers.Wait()
}

func (s *server) accept(ep *endpoint.Endpoint) {
	params := cm.Params{PrivateData: ep.PrivateData()[:dataSize]}
	began := time.Since(s.epoch)
	accept := ep.Accept(params)
	s.calls.add(time.Since(s.epoch) - began)
	s.answers <- answer{ep, accept}
}

func (a answer) finish(ctx context.Context) error {
	defer a.ep.Free()
	err := a.ep.NotifyDisconnect().Wait(ctx)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("the server saw no disconnect within %v of the client's last Free", drainTimeout)
	}
	return cmp.Or(a.accept.Err(), err)
}
