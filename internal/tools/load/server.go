package load

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/hostport"
	"github.com/wv/wv/irp"
)

// drainTimeout is how long the server waits to see the client's last Free.
const drainTimeout = 10 * time.Second

// server is the passive side of a bench. It frees an endpoint only after the client
// has, since on TCP that order leaves no socket in TIME_WAIT.
type server struct {
	provider *endpoint.Provider
	inFlight int
	token    [tokenSize]byte

	listener      *endpoint.Listener
	stopAccepting context.CancelFunc
	stopWaiting   context.CancelFunc
	running       sync.WaitGroup

	calls    calls
	failures failures
}

// answer is an Accept that has been issued.
type answer struct {
	ep     *endpoint.Endpoint
	accept *irp.Request
}

// start listens, and returns the address to connect to. The server runs until drain.
// Once run has ended the client breaks its handshakes off, which is then no failure.
func (s *server) start(run context.Context, addr string) (_ string, err error) {
	if s.listener, err = s.provider.Listen(addr); err != nil {
		return "", err
	}
	var accepting, waiting context.Context
	accepting, s.stopAccepting = context.WithCancel(context.Background())
	waiting, s.stopWaiting = context.WithCancel(context.Background())
	// Requests arrive in any order. Before the client gets to free a connection, it
	// may need a window of earlier ones accepted, and start a window of later ones.
	answers := make(chan answer, 2*s.inFlight)
	s.running.Go(func() {
		defer close(answers)
		s.accept(accepting, answers)
	})
	for range min(s.inFlight, maxFinishers) {
		s.running.Go(func() {
			for a := range answers {
				if err := a.finish(waiting); err != nil && run.Err() == nil {
					s.failures.add(err)
				}
			}
		})
	}
	return dialable(s.listener.Addr().String()), nil
}

// dialable replaces "every local address" by one of them.
func dialable(addr string) string {
	if host, port, err := net.SplitHostPort(addr); err == nil && hostport.Canonical(host) == hostport.Any {
		return net.JoinHostPort(hostport.Loopback, port)
	}
	return addr
}

func (s *server) accept(ctx context.Context, answers chan<- answer) {
	epoch := time.Now()
	for {
		ep, err := s.listener.GetRequest(ctx)
		if err != nil {
			if ctx.Err() == nil {
				s.failures.add(err)
			}
			return
		}
		data := ep.PrivateData()
		if len(data) < dataSize || !bytes.HasPrefix(data, s.token[:]) {
			ep.Free() // not of this run, and might never disconnect
			continue
		}
		began := time.Since(epoch)
		accept := ep.Accept(cm.Params{PrivateData: data[:dataSize]})
		s.calls.add(time.Since(epoch) - began)
		answers <- answer{ep, accept}
	}
}

func (a answer) finish(ctx context.Context) error {
	defer a.ep.Free()
	err := a.ep.NotifyDisconnect().Wait(ctx)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("the server saw no disconnect within %v of the client's last Free", drainTimeout)
	}
	return cmp.Or(a.accept.Err(), err)
}

// drain returns when every endpoint is freed. The client has freed all of its own.
func (s *server) drain() {
	s.stopAccepting()
	defer s.stopWaiting()
	defer time.AfterFunc(drainTimeout, s.stopWaiting).Stop()
	s.running.Wait()
}
