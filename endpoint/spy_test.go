package endpoint_test

import (
	"errors"
	"net"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/testnet"
)

// spy is a driver that records its calls on their way to sim, and can hold or fail them.
type spy struct {
	cm.Transport
	driver cm.Driver
	limits func(*cm.Limits) // optional
	// slowResolve leaves it to the test to send EventResolved.
	slowResolve bool

	mu         sync.Mutex
	calls      []string
	held       map[string]chan struct{}
	failures   map[string]error
	sink       cm.Sink // of the newest id
	listenSink cm.ListenSink
}

func (s *spy) Open() (_ cm.Transport, err error) {
	s.held, s.failures = map[string]chan struct{}{}, map[string]error{}
	s.Transport, err = s.driver.Open()
	return s, err
}

// hold blocks every such call until release is called, or the test ends.
func (s *spy) hold(t *testing.T, call string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	gate := make(chan struct{})
	s.held[call] = gate
	release = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(release)
	return release
}

func (s *spy) fail(call string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures[call] = err
}

// take returns the calls that have begun since the last take.
func (s *spy) take() (calls []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	calls, s.calls = s.calls, nil
	return calls
}

func (s *spy) do(call string, f func() error) error {
	s.mu.Lock()
	s.calls = append(s.calls, call)
	gate, err := s.held[call], s.failures[call]
	s.mu.Unlock()
	if gate != nil {
		<-gate
	}
	if err != nil {
		return err
	}
	return f()
}

func (s *spy) run(call string, f func()) { _ = s.do(call, func() error { f(); return nil }) }

func (s *spy) watch(sink cm.Sink) cm.Sink {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sink = sink
	return sink
}

func (s *spy) Limits() cm.Limits {
	limits := s.Transport.Limits()
	if s.limits != nil {
		s.limits(&limits)
	}
	return limits
}

func (s *spy) NewID(sink cm.Sink) (cm.ID, error) {
	id := &spyID{spy: s}
	return id, s.do("NewID", func() (err error) { id.ID, err = s.Transport.NewID(s.watch(sink)); return err })
}

func (s *spy) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	l := &spyListener{spy: s, ListenSink: sink}
	s.listenSink = sink
	return l, s.do("Listen", func() (err error) { l.Listener, err = s.Transport.Listen(addr, l); return err })
}

func (s *spy) Register(b []byte, access cm.Access) (cm.Registration, error) {
	r := &spyRegistration{spy: s}
	err := s.do("Register", func() (err error) { r.Registration, err = s.Transport.Register(b, access); return err })
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (s *spy) Close() error {
	return errors.Join(s.Transport.Close(), s.do("Close", func() error { return nil }))
}

type spyRegistration struct {
	cm.Registration
	spy *spy
}

func (r *spyRegistration) Close() error { return r.spy.do("Deregister", r.Registration.Close) }

type spyListener struct {
	cm.Listener
	cm.ListenSink
	spy *spy
}

func (l *spyListener) Destroy() { l.spy.run("Unlisten", l.Listener.Destroy) }

func (l *spyListener) Request(id cm.ID, e cm.Event) cm.Sink {
	return l.spy.watch(l.ListenSink.Request(&spyID{id, l.spy}, e))
}

type spyID struct {
	cm.ID
	spy *spy
}

func (c *spyID) Bind(addr string) (local net.Addr, err error) {
	err = c.spy.do("Bind", func() error { local, err = c.ID.Bind(addr); return err })
	return local, err
}

func (c *spyID) Resolve(addr string) (done bool, err error) {
	err = c.spy.do("Resolve", func() error { done, err = c.ID.Resolve(addr); return err })
	return done && !c.spy.slowResolve, err
}

func (c *spyID) Connect(p cm.Params) error {
	return c.spy.do("Connect", func() error { return c.ID.Connect(p) })
}
func (c *spyID) Accept(p cm.Params) error {
	return c.spy.do("Accept", func() error { return c.ID.Accept(p) })
}
func (c *spyID) Reject(b []byte) error {
	return c.spy.do("Reject", func() error { return c.ID.Reject(b) })
}
func (c *spyID) Establish() error { return c.spy.do("Establish", c.ID.Establish) }
func (c *spyID) Disconnect()      { c.spy.run("Disconnect", c.ID.Disconnect) }
func (c *spyID) Destroy()         { c.spy.run("Destroy", c.ID.Destroy) }

func (c *spyID) Post(op *cm.Op) error {
	call := "Post"
	if op.Memory != nil {
		call = "Post with Memory"
	}
	return c.spy.do(call, func() error { return c.ID.Post(op) })
}

// bubble runs test on a fabric with a fake clock, in both modes.
func bubble(t *testing.T, test func(*testing.T, *testnet.Net)) {
	testnet.Modes(t, func(t *testing.T, sync bool) {
		synctest.Test(t, func(t *testing.T) {
			test(t, &testnet.Net{Driver: testnet.Fabric(t, sim.Config{}), Host: "127.0.0.1", Sync: sync})
		})
	})
}

// open opens a provider on n whose transport is s.
func (s *spy) open(t *testing.T, n *testnet.Net, config endpoint.Config) *endpoint.Provider {
	s.driver = n.Driver
	return (&testnet.Net{Driver: s, Sync: n.Sync}).Provider(t, config)
}

func spied(t *testing.T, n *testnet.Net, config endpoint.Config) (*endpoint.Provider, *spy) {
	s := new(spy)
	return s.open(t, n, config), s
}

// finished lets the bubble settle, and reports whether done is closed by then.
func finished(done <-chan struct{}) bool {
	synctest.Wait()
	select {
	case <-done:
		return true
	default:
		return false
	}
}
