package cmtest

import (
	"net"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// listener is a transport's listener and its sink.
type listener struct {
	device            *device
	addr              string
	destroy           func()
	requests          chan *end
	refuse, destroyed atomic.Bool
}

func (d *device) listen(addr string) (*listener, error) {
	l := &listener{device: d, requests: make(chan *end, 64)}
	inner, err := d.Listen(addr, l)
	if err != nil {
		return nil, err
	}
	l.addr = inner.Addr().String()
	l.destroy = sync.OnceFunc(func() {
		inner.Destroy()
		l.destroyed.Store(true)
	})
	d.releases = append(d.releases, l.destroy)
	return l, nil
}

// listen listens on a free port of the server.
func (s *suite) listen() *listener {
	l, err := s.server.listen(s.anyPort())
	require.NoError(s, err)
	return l
}

// Request implements [cm.ListenSink].
func (l *listener) Request(id cm.ID, event cm.Event) cm.Sink {
	defer func() {
		if l.destroyed.Load() {
			l.device.suite.breach("request after the listener's Destroy")
		}
	}()
	if event.Kind != cm.EventRequest {
		l.device.suite.breach("request with event %q", event.Kind)
	}
	if l.refuse.Load() {
		return nil
	}
	e := l.device.newEnd()
	e.id, e.request, e.peerData, e.last = id, event, event.Data, cm.EventRequest
	l.device.keep(e)
	l.requests <- e   // no test has more under way than fit
	runtime.Gosched() // lets the test call the id before Request returns
	return e
}

// Dropped implements [cm.ListenSink]. A client that gives up may be one.
func (l *listener) Dropped(net.Addr, error) {}

// Plain implements [cm.ListenSink].
func (l *listener) Plain(*net.TCPConn, []byte) bool { return false }

// Fail implements [cm.ListenSink].
func (l *listener) Fail(err error) { l.device.suite.breach("the listener failed: %w", err) }

// call has active dial in the background. It returns the request, and a function
// that waits for the dial's result.
func (l *listener) call(active *end, data []byte) (passive *end, dialed func() error) {
	s := l.device.suite
	s.Helper()
	result := make(chan error, 1)
	go func() { result <- active.dial(l.addr, data) }()
	dialed = sync.OnceValue(func() error { return <-result })
	s.Cleanup(func() { _ = dialed() })
	passive, err := receive(s, l.requests, "a request")
	if err != nil {
		s.Fatalf("no request came, and the active side got: %v", dialed())
	}
	return passive, dialed
}

// connect connects active, and returns its peer.
func (l *listener) connect(active *end) (passive *end) {
	s := l.device.suite
	s.Helper()
	passive, dialed := l.call(active, nil)
	require.NoError(s, passive.accept(nil))
	require.NoError(s, dialed())
	return passive
}

// pair returns a connection from the client to the server.
func (s *suite) pair() (active, passive *end) {
	s.Helper()
	active = s.client.newID()
	return active, s.listen().connect(active)
}

// eachSide runs test twice: a is the active side of the connection, and then b is.
func (s *suite) eachSide(test func(s *suite, a, b *end)) {
	s.run("active", func(s *suite) {
		active, passive := s.pair()
		test(s, active, passive)
	})
	s.run("passive", func(s *suite) {
		active, passive := s.pair()
		test(s, passive, active)
	})
}
