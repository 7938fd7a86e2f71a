package perf

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// MaxMemory is how many bytes a [Server] spends on all its tests at one time.
const MaxMemory int64 = 4 << 30

// memoryWait is how long a test waits for the memory of others, such as its client's last.
const memoryWait = 3 * time.Second

// Server is the passive side of tests.
type Server struct {
	provider *endpoint.Provider
	memory   *semaphore.Weighted
}

// NewServer returns a server that makes its listeners and regions on p, whose driver
// must be from [SharePort].
func NewServer(p *endpoint.Provider) *Server {
	return &Server{p, semaphore.NewWeighted(MaxMemory)}
}

// Serve answers a request for which [IsRequest] is true, and serves its test until the
// client leaves or ctx ends. It frees control and all that it has made. Only the client
// learns of a failure.
func (s *Server) Serve(ctx context.Context, control *endpoint.Endpoint) {
	defer control.Free()
	if err := s.serve(ctx, control); err != nil {
		reason := []byte(err.Error())
		_ = control.Reject(reason[:min(len(reason), s.provider.Limits().RejectData)]) // The client may have gone.
	}
}

// serve returns an error only if it has not accepted control.
func (s *Server) serve(ctx context.Context, control *endpoint.Endpoint) error {
	t, number, err := decodeRequest(control.PrivateData())
	if err != nil {
		return err
	}
	addr := sublistenerAddr(number)
	if number == 0 {
		host, _, _ := net.SplitHostPort(control.LocalAddr().String()) // Every transport's address has both.
		addr = net.JoinHostPort(host, "0")
	}
	session := newSession(s.provider, t)
	if err := s.reserve(ctx, session.cost()); err != nil {
		return err
	}
	defer s.memory.Release(session.cost())
	defer session.release()
	offered, err := session.open(addr)
	if err != nil {
		return err
	}
	control.Accept(cm.Params{PrivateData: encode(offerMark, offered)})
	session.run(ctx, control.NotifyDisconnect())
	return nil
}

func (s *Server) reserve(ctx context.Context, bytes int64) error {
	if bytes > MaxMemory {
		return fmt.Errorf("it needs %d MiB and the server allows %d: use a smaller size, fewer connections or fewer in flight", bytes>>20, MaxMemory>>20)
	}
	ctx, cancel := context.WithTimeout(ctx, memoryWait)
	defer cancel()
	if err := s.memory.Acquire(ctx, bytes); err != nil {
		return errors.New("other tests hold the server's memory")
	}
	return nil
}
