package iwarp

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/sock"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/cm/iwarp/internal/portmap"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/list"
	"github.com/wv/wv/internal/stack"
)

// maxGreeting bounds the clients whose Request is awaited. The oldest makes way for
// a new one, so silent clients cannot keep a good one out.
const maxGreeting = 8192

type listener struct {
	t         *transport
	tcp       *net.TCPListener
	inherited bool // others may have the socket too
	stop      chan struct{}
	acceptor  sync.WaitGroup
	withdraw  func() // from the port mapper; nil without one

	mu       sync.Mutex
	sink     cm.ListenSink // nil once destroyed
	greeting list.List[conn]
}

func (t *transport) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	l := &listener{t: t, sink: sink, stop: make(chan struct{})}
	if err := t.withDescriptor(func() error { return l.open(addr) }); err != nil {
		return nil, sock.Explain(err)
	}
	sock.Control(l.tcp, delayACKs) // only now, since listen resets it
	if t.PortMapper {
		l.withdraw = portmap.Publish(l.tcp.Addr().(*net.TCPAddr).AddrPort())
	}
	l.acceptor.Go(l.accept)
	return l, nil
}

func (l *listener) open(addr string) (err error) {
	config := l.t.ListenConfig
	l.tcp, err = config.inherit(addr)
	l.inherited = l.tcp != nil
	if err == nil && !l.inherited {
		l.tcp, err = config.bind(addr)
	}
	return err
}

func (l *listener) Addr() net.Addr { return l.tcp.Addr() }

// Destroy refuses nobody before the socket is closed, so that a client's next try cannot come here again.
func (l *listener) Destroy() {
	if l.withdraw != nil {
		l.withdraw()
	}
	close(l.stop)
	_ = l.tcp.SetDeadline(past)
	l.acceptor.Wait()
	if l.inherited {
		_ = l.tcp.Close() // its queue is the next server's
	} else {
		closeRefusing(l.tcp)
	}
	l.mu.Lock()
	l.sink = nil
	l.mu.Unlock()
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
		case errors.Is(err, os.ErrDeadlineExceeded):
			return
		default:
			l.onAcceptError(err)
		}
	}
}

// onAcceptError frees a descriptor, or else waits. A silent client goes
// first, since it has no data to lose.
func (l *listener) onAcceptError(err error) {
	freed := l.evict(grace)
	if !freed && outOfDescriptors(err) {
		freed = l.t.MakeWay()
	}
	if !freed {
		select {
		case <-time.After(grace / 2):
		case <-l.stop:
		}
	}
}

// greet starts to wait for a new client's Request.
func (l *listener) greet(tcp *net.TCPConn) {
	if l.inherited {
		l.adopt(tcp)
	}
	c := l.t.newConn(nil)
	c.listener, c.tcp, c.Phase, c.since = l, tcp, soft.AwaitingRequest, time.Now()
	c.tickBy(c.since.Add(grace))

	l.mu.Lock()
	l.greeting.PushBack(&c.greeting, c)
	full := l.greeting.Len() > maxGreeting
	l.mu.Unlock()
	if full {
		l.evict(0)
	}
	l.t.conns.Go(func() {
		stack.Grow()
		c.serve()
	})
}

// refusal is for a client that has to make way. From a reset alone, it could not tell
// that no application has seen its Request, which may be on its way.
var refusal = (&mpa.Frame{Reply: true, Revision: 1, Rejected: true, Data: []byte(cmerr.RefusalData)}).Marshal()

var errEvicted = fmt.Errorf("%w: a silent client had to make way, for want of room or of file descriptors", cm.ErrRefused)

// evict refuses the client that has been silent for longest, if that is at least age.
func (l *listener) evict(age time.Duration) bool {
	l.mu.Lock()
	c := l.greeting.Front()
	// While c is in the list, its since and tcp don't change.
	if c == nil || time.Since(c.since) < age {
		l.mu.Unlock()
		return false
	}
	l.greeting.Remove(&c.greeting)
	soft.Drop(l.sink, c.tcp.RemoteAddr(), errEvicted)
	l.mu.Unlock()
	_, _ = c.tcp.Write(refusal) // does not block: the socket's buffer is empty
	_ = c.tcp.Close()
	return true
}

// offer reports whether the sink takes c.
func (l *listener) offer(c *conn, data []byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	greeted := l.greeting.Remove(&c.greeting)
	return greeted && c.Offer(l.sink, c, data)
}

// drop tells the sink why c is turned away, unless it has been already.
func (l *listener) drop(c *conn, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if greeted := l.greeting.Remove(&c.greeting); greeted {
		soft.Drop(l.sink, c.tcp.RemoteAddr(), cause)
	}
}

func (l *listener) forget(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.greeting.Remove(&c.greeting)
}
