package auto

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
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
	linkTLS  linkTLS // nil without TLS
	paths    Paths   // that both sides allow
	direct   bool    // no proxy is in between
	newest   uint32  // the last attempt that was answered; guarded by listener.mu
	wires    chan arrival
	// The last attempt that was promised a wire, and the last whose wire the link has been given.
	promised, given atomic.Uint32
	lasts           context.Context // ends with the link
	stop            context.CancelFunc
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

// Moving implements [link.Session].
func (s *server) Moving() bool { return s.promised.Load() > s.given.Load() }

// Run implements [link.Session].
func (s *server) Run(ctx context.Context, l *link.Switch) {
	defer s.end()
	defer s.listener.Cutter.add(l)()
	for {
		select {
		case a := <-s.wires:
			if a.attempt < s.given.Load() { // The client has given it up, and gone on to the one in use.
				_, _ = a.wire.Close()
				continue
			}
			l.Replace(a.wire, a.path)
			s.given.Store(a.attempt)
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
	s.stop()
}

// newServer makes a link known to the listener, until its end.
func (ln *listener) newServer(paths Paths, direct bool) *server {
	s := &server{listener: ln, secret: newSecret(), paths: paths, direct: direct, wires: make(chan arrival)}
	s.lasts, s.stop = context.WithCancel(context.Background())
	s.linkTLS = ln.newLinkTLS(&s.secret, "")
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.links[s.secret.id] = s
	return s
}

// link returns nil if there is none with that id.
func (ln *listener) link(id linkID) *server {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	return ln.links[id]
}

// A server that was stopped finds its client's old attempts in any order, so a listener does not report this error.
var errStale = fmt.Errorf("%w: the attempt is not the client's newest", link.ErrPeerGone)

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

// verify is find for a client that brings a wire. take is given nil if that wire then fails to be set up.
func (ln *listener) verify(path Paths, device string, token []byte) (reply []byte, take func(link.Wire) error, err error) {
	s, attempt, reply, err := ln.find(path, token)
	if err != nil {
		return nil, nil, err
	}
	if s.paths&path == 0 || !s.direct && path != TCP {
		return nil, nil, link.BadInput("choice of path")
	}
	s.promised.Store(attempt)
	return reply, func(wire link.Wire) error { return s.take(arrival{wire, path.shown(device), attempt}) }, nil
}

// take goes on even if the listener has closed meanwhile, since the client has the reply and leaves its old wire.
func (s *server) take(a arrival) (err error) {
	if a.wire == nil {
		s.withdraw(a.attempt)
		return nil
	}
	if a.path.Kind == link.PathRDMA {
		ctx, cancel := context.WithTimeout(s.lasts, attachTime)
		defer cancel()
		a.wire, err = s.linkTLS.secureWire(ctx, tls.Server, a.wire)
		if err != nil {
			s.withdraw(a.attempt)
			return err
		}
	}
	select {
	case s.wires <- a:
		return nil
	case <-s.lasts.Done():
		_, err := a.wire.Close()
		return err
	}
}

// withdraw keeps a link that is ending from waiting for the wire of an attempt that has failed.
func (s *server) withdraw(attempt uint32) { s.promised.CompareAndSwap(attempt, 0) }

// awaitWire is for a link that may not use TCP. It closes that connection, on which the client says whether
// it has found another path.
func (s *server) awaitWire(ctx context.Context, tcp net.Conn) (arrival, error) {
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
		s.given.Store(a.attempt)
		return a, nil
	case <-gaveUp:
	case <-ctx.Done():
	}
	return arrival{}, fmt.Errorf("%w: the client has found no path that Driver.Paths allows", cm.ErrUnreachable)
}
