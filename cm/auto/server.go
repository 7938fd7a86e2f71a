package auto

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
)

// serverPatience is how long a server waits for a client whose wire was closed or reset. The client dials again at
// once, so one that does not has crashed.
const serverPatience = 2500 * time.Millisecond

// server is a link's [link.Session] on the side that listens. It only takes the wires that its client brings.
type server struct {
	listener *listener
	secret   secret
	paths    Paths  // that both sides allow
	direct   bool   // no proxy is in between
	newest   uint32 // the last attempt that was taken; guarded by listener.mu
	wires    chan arrival
	ended    chan struct{}
}

type arrival struct {
	wire    link.Wire
	path    link.Path
	attempt uint32
}

// Patience implements [link.Session].
func (s *server) Patience(cause error, silence time.Duration) time.Duration {
	return s.listener.patience(cause, silence, serverPatience)
}

// Run implements [link.Session].
func (s *server) Run(ctx context.Context, l *link.Switch) {
	defer s.end()
	defer s.listener.Cutter.add(l)()
	for used := uint32(0); ; {
		select {
		case a := <-s.wires:
			if a.attempt < used { // The client has given it up, and gone on to the one in use.
				_, _ = a.wire.Close()
				continue
			}
			used = a.attempt
			l.Replace(a.wire, a.path)
		case <-ctx.Done():
			return
		}
	}
}

func (s *server) end() {
	ln := s.listener
	ln.mu.Lock()
	defer ln.mu.Unlock()
	delete(ln.links, s.secret.id)
	close(s.ended)
}

// newServer makes a link known to the listener, until its end.
func (ln *listener) newServer(paths Paths, direct bool) *server {
	s := &server{listener: ln, secret: newSecret(), paths: paths, direct: direct, wires: make(chan arrival), ended: make(chan struct{})}
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.links[s.secret.id] = s
	return s
}

var errStale = fmt.Errorf("%w: the attempt is not the client's newest", cm.ErrProtocol)

// find returns the link for which a token is the proof, with the attempt's number and the reply.
func (ln *listener) find(path Paths, token []byte) (s *server, attempt uint32, reply []byte, err error) {
	if len(token) < tokenSize {
		return nil, 0, nil, errNoProof
	}
	ln.mu.Lock()
	defer ln.mu.Unlock()
	s = ln.links[linkID(token)]
	if s == nil {
		return nil, 0, nil, errUnknownLink
	}
	attempt, reply, ok := s.secret.verify(path, token)
	switch {
	case !ok:
		return nil, 0, nil, errNoProof
	case attempt <= s.newest:
		return nil, 0, nil, errStale
	}
	s.newest = attempt
	return s, attempt, reply, nil
}

// verify is find for a client that brings a wire.
func (ln *listener) verify(path Paths, device string, token []byte) (reply []byte, take func(context.Context, link.Wire) error, err error) {
	s, attempt, reply, err := ln.find(path, token)
	if err != nil {
		return nil, nil, err
	}
	if s.paths&path == 0 || !s.direct && path != TCP {
		return nil, nil, link.BadInput("choice of path")
	}
	return reply, func(ctx context.Context, wire link.Wire) error {
		select {
		case s.wires <- arrival{wire, path.shown(device), attempt}:
			return nil
		case <-s.ended:
		case <-ctx.Done():
		}
		_, err := wire.Close()
		return err
	}, nil
}

// awaitWire is for a link that may not use TCP. It closes that connection, on which the client says whether
// it has found another path.
func (s *server) awaitWire(ctx context.Context, tcp *net.TCPConn) (arrival, error) {
	gaveUp := make(chan struct{})
	var reader sync.WaitGroup
	defer reader.Wait()
	defer tcp.Close()
	reader.Go(func() {
		if _, err := tcp.Read(make([]byte, 1)); err != nil {
			close(gaveUp)
		}
	})
	select {
	case a := <-s.wires:
		return a, nil
	case <-gaveUp:
	case <-ctx.Done():
	}
	return arrival{}, fmt.Errorf("%w: the client has found no path that Driver.Paths allows", cm.ErrUnreachable)
}
