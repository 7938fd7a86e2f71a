package iwarp

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// maxGreeting bounds the clients whose Request is awaited. The oldest makes way for
// a new one, so silent clients cannot keep a good one out.
const maxGreeting = 8192

type listener struct {
	t        *transport
	tcp      *net.TCPListener
	stop     chan struct{}
	acceptor sync.WaitGroup

	mu       sync.Mutex
	sink     cm.ListenSink // nil once destroyed
	greeting list.List[conn]
}

func listenTCP(addr string) (*net.TCPListener, error) {
	config := net.ListenConfig{KeepAlive: -1} // set up at each connection's first tick
	config.SetMultipathTCP(false)
	ln, err := config.Listen(context.Background(), "tcp", addr)
	if err != nil {
		return nil, explain(err)
	}
	return ln.(*net.TCPListener), nil
}

func (t *transport) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	tcp, err := listenTCP(addr)
	if err != nil {
		return nil, err
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { delayACKs(int(fd)) }) // only now, since listen resets it
	}
	l := &listener{t: t, tcp: tcp, sink: sink, stop: make(chan struct{})}
	l.acceptor.Go(l.accept)
	return l, nil
}

func (l *listener) Addr() net.Addr { return l.tcp.Addr() }

func (l *listener) Destroy() {
	l.mu.Lock()
	l.sink = nil
	l.mu.Unlock()
	close(l.stop)
	_ = l.tcp.Close()
	l.acceptor.Wait()
	for more := true; more; {
		more = l.evict(0)
	}
}

func (l *listener) accept() {
	for {
		tcp, err := l.tcp.AcceptTCP()
		switch {
		case err == nil:
			l.greet(tcp)
		case errors.Is(err, net.ErrClosed):
			return
		case !l.evict(grace): // most likely out of descriptors, so free one or wait
			select {
			case <-time.After(grace / 2):
			case <-l.stop:
			}
		}
	}
}

// greet starts to wait for a new client's Request.
func (l *listener) greet(tcp *net.TCPConn) {
	c := l.t.newConn(nil)
	c.listener, c.tcp, c.phase, c.since = l, tcp, awaitingRequest, time.Now()
	c.tickBy(c.since.Add(grace))

	l.mu.Lock()
	l.greeting.PushBack(&c.greeting, c)
	full := l.greeting.Len() > maxGreeting
	l.mu.Unlock()
	if full {
		l.evict(0)
	}
	l.t.conns.Go(func() {
		reserveStack(nil)
		c.serve()
	})
}

// evict closes the client that has been silent for longest, if that is at least age.
func (l *listener) evict(age time.Duration) bool {
	l.mu.Lock()
	c := l.greeting.Front()
	// While c is in the list, its since and tcp don't change.
	if c == nil || time.Since(c.since) < age {
		l.mu.Unlock()
		return false
	}
	l.greeting.Remove(&c.greeting)
	l.mu.Unlock()
	reset(c.tcp)
	return true
}

// offer returns the sink that takes c, or nil.
func (l *listener) offer(c *conn, request cm.Event) cm.Sink {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.greeting.Remove(&c.greeting) || l.sink == nil {
		return nil
	}
	return l.sink.Request(c, request)
}

func (l *listener) forget(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.greeting.Remove(&c.greeting)
}
