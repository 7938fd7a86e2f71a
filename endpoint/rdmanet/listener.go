package rdmanet

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/poll"
)

// ListenConfig holds a listener's options. The zero value accepts every client.
type ListenConfig struct {
	// Check, if set, decides on each client before any memory is spent on it. data is
	// the client's [Dialer.PrivateData]. The client gets reply either way: from
	// [Conn.PrivateData], or in a [*cm.RejectError]. 140 bytes fit on every transport;
	// the most is 8 less than the transport's limit, and more refuses the client.
	//
	// Checks run concurrently. ctx ends when the client gives up or the listener is
	// closed, which does not wait for them. [ClientTLS] gives the client's certificates.
	Check func(ctx context.Context, client net.Addr, data []byte) (reply []byte, accept bool)
	// MaxWindow is as in [Dialer].
	MaxWindow int
	// PlainClients has Accept also return the plain TCP clients of the same port, each as an
	// [*endpoint.PlainConn]. They must speak first. Check decides on each as on a client with no
	// PrivateData, but the reply is not sent, and one that is not accepted is reset. On any transport
	// but auto without TLS, Listen fails with [errors.ErrUnsupported].
	PlainClients bool
}

// Listen listens at host:port with a zero [ListenConfig].
func Listen(p *endpoint.Provider, addr string) (net.Listener, error) {
	return new(ListenConfig).Listen(p, addr)
}

// Listen listens at host:port. An empty host means every local address, and port 0
// picks a free port. Accept returns a [*Conn] for a client of this package, and never fails because of a client.
//
// Handshakes run in the background, each on its own. A client has its place in the backlog
// ([endpoint.Config.Backlog]) until Accept returns it, and one that finds none gets [cm.ErrRefused].
//
// When Close or the provider's Shutdown stops the listener, Accept goes on returning the clients whose
// Dial has succeeded, for as long as it takes one every quarter of a second. The rest are reset, which is
// counted and logged. If one of those has written something, Shutdown waits for Accept to take it, and
// Close returns [cm.ErrUnreceived]. Accepted connections are left alone.
func (lc *ListenConfig) Listen(p *endpoint.Provider, addr string) (net.Listener, error) {
	window, err := checkSettings(p, lc.MaxWindow)
	if err != nil {
		network := p.Limits().Network
		return nil, &net.OpError{Op: "listen", Net: network, Addr: target{network, addr}, Err: err}
	}
	l := &listener{config: *lc, provider: p, ready: poll.NewQueue[client](), settled: make(chan struct{}), drained: make(chan struct{})}
	l.config.MaxWindow, l.quick = window, lc.Check == nil && p.Limits().PostsAll
	l.checks, l.endChecks = context.WithCancelCause(context.Background())
	l.grace, l.endGrace = context.WithCancel(context.Background())
	l.unclaimed.Store(1)
	if lc.PlainClients {
		l.inner, err = p.ListenWithPlain(addr, l.takePlain)
	} else {
		l.inner, err = p.Listen(addr)
	}
	if err != nil {
		return nil, err
	}
	go l.run()
	return l, nil
}

// acceptGrace is how long a listener that has stopped waits for its handshakes, and then for each Accept.
const acceptGrace = 250 * time.Millisecond

// client is a connection that waits for Accept.
type client interface {
	// take gives up its place in the backlog. If it is not alive, it has been released.
	take() (conn net.Conn, alive bool)
	hasWritten() bool
	// drop ends a connection that Accept will never return.
	drop()
}

type listener struct {
	config   ListenConfig
	provider *endpoint.Provider
	inner    *endpoint.Listener
	quick    bool // there is no check, and no device that an answer could wait for

	checks    context.Context // ends when no more requests come; its cause is what Accept fails with
	endChecks context.CancelCauseFunc
	grace     context.Context // ends acceptGrace later
	endGrace  context.CancelFunc

	clients   sync.WaitGroup      // those on their way to ready
	ready     *poll.Queue[client] // for Accept
	settled   chan struct{}       // closed when run returns
	unclaimed atomic.Int64        // the clients in ready, and one more while others may join them
	drained   chan struct{}       // closed when that falls to 0
}

// run waits for long only in GetRequest, and so always learns that the provider has closed the listener.
func (l *listener) run() {
	for {
		ep, err := l.inner.GetRequest(context.Background())
		if err != nil {
			l.endChecks(cause(err))
			break
		}
		r := &request{listener: l, ep: ep, claim: l.inner.Hold(ep)}
		r.start()
	}
	timer := time.AfterFunc(acceptGrace, l.endGrace)
	defer timer.Stop()
	l.clients.Wait()
	l.endGrace()
	l.countOut()
	if drained := l.awaitAccepts(); !drained {
		l.dropSilent()
	}
	l.ready.Close()
	close(l.settled)
}

// awaitAccepts waits while Accept takes clients, and reports whether it has taken all.
func (l *listener) awaitAccepts() (drained bool) {
	for before := l.unclaimed.Load(); ; {
		select {
		case <-l.drained:
			return true
		case <-time.After(acceptGrace):
		}
		left := l.unclaimed.Load()
		if left == before {
			return false
		}
		before = left
	}
}

// dropSilent resets the clients that have written nothing, and so lose nothing unawares.
func (l *listener) dropSilent() {
	all := make([]client, l.unclaimed.Load()+1)
	n, _ := l.ready.Wait(l.grace, all) // which has ended
	for _, r := range all[:n] {
		if r.hasWritten() {
			l.ready.Push(r, nil)
		} else {
			r.drop()
		}
	}
}

func (l *listener) add(r client) {
	l.unclaimed.Add(1)
	l.ready.Push(r, nil)
}

func (l *listener) countOut() {
	if left := l.unclaimed.Add(-1); left == 0 {
		close(l.drained)
	}
}

// next returns nil once the listener has stopped and no client is left.
func (l *listener) next() client {
	var next [1]client
	if _, err := l.ready.Wait(context.Background(), next[:]); err != nil {
		return nil
	}
	l.countOut()
	return next[0]
}

func (l *listener) Accept() (net.Conn, error) {
	for r := l.next(); r != nil; r = l.next() {
		if conn, alive := r.take(); alive {
			return conn, nil
		}
	}
	return nil, &net.OpError{Op: "accept", Net: l.provider.Limits().Network, Addr: l.Addr(), Err: context.Cause(l.checks)}
}

func (l *listener) Addr() net.Addr { return l.inner.Addr() }

func (l *listener) Close() error {
	err := l.inner.Close()
	<-l.settled
	lost := 0
	for r := l.next(); r != nil; r = l.next() {
		r.drop()
		lost++ // dropSilent has left only those that have written something.
	}
	if lost > 0 {
		err = fmt.Errorf("%w: %d clients had written something, and Accept has not taken them", cm.ErrUnreceived, lost)
		return &net.OpError{Op: "close", Net: l.provider.Limits().Network, Addr: l.Addr(), Err: err}
	}
	return err
}
