package cmtest

import (
	"runtime"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// poller skips the test if the id cannot be polled.
func (e *end) poller() cm.Poller {
	p := e.id.Poller()
	if p == nil {
		e.suite.Skip("the id has no Poller")
	}
	return p
}

// pollUntil polls, and does not rest afterwards.
func (e *end) pollUntil(what string, done func(progress bool) bool) {
	e.suite.Helper()
	p := e.poller()
	for deadline := time.Now().Add(e.suite.Timeout); !done(p.Poll()); runtime.Gosched() {
		if time.Now().After(deadline) {
			e.suite.Fatalf("%v polling for %s", errTimeout, what)
		}
	}
}

func (e *end) pollUntilIdle() {
	e.suite.Helper()
	e.pollUntil("a Poll without progress", func(progress bool) bool { return !progress })
}

// pollFor polls e until t, which may be the peer's, has succeeded.
func (e *end) pollFor(t *transfer) []byte {
	e.suite.Helper()
	e.pollUntil("a "+t.Kind.String(), func(bool) bool {
		select {
		case <-t.done:
			return true
		default:
			return false
		}
	})
	return t.succeed()
}

func testPolling(s *suite) {
	for _, test := range []struct {
		name string
		run  func(s *suite, a, b *end)
	}{
		{"Poll", testPollMakesAllProgress},
		{"Rest", testRestHandsBack},
		{"the peer's end", testPollSeesTheEnd},
		{"overlap", testPollOverlapsCalls},
		{"Destroy without Rest", testDestroyWithoutRest},
	} {
		s.run(test.name, func(s *suite) { s.eachSide(test.run) })
	}
	s.run("handshake", testPollDuringHandshake)
}

func testPollMakesAllProgress(s *suite, a, b *end) {
	a.pollUntilIdle()
	for _, size := range []int{0, 61, 70_001, 3 << 20} {
		data := pattern(s.size(size), size)
		inA, _ := a.device.register(append(data, 0), cm.RemoteRead)
		inB, _ := b.device.register(append(data, 0), cm.RemoteRead)
		in := b.recv(len(data))
		out := a.send(data)
		s.same(data, a.pollFor(in), "the peer's message")
		a.pollFor(out)
		in = a.recv(len(data))
		out = b.send(data)
		s.same(data, a.pollFor(in), "message")
		a.pollFor(out)
		s.same(data, a.pollFor(a.post(cm.OpRead, make([]byte, len(data)), inB)), "Read")
		s.same(data, a.pollFor(b.post(cm.OpRead, make([]byte, len(data)), inA)), "the peer's Read")
	}
	a.poller().Rest()
}

// What came between the last Poll and Rest is served too, although nothing more arrives.
func testRestHandsBack(s *suite, a, b *end) {
	p := a.poller()
	p.Rest() // may come at any time
	remote, _ := a.device.register(pattern(8, 1), cm.RemoteRead)
	for range 20 {
		inA, inB := a.recv(8), b.recv(8)
		a.pollUntilIdle()
		all := []*transfer{a.send(pattern(8, 1)), b.send(pattern(8, 1)), b.post(cm.OpRead, make([]byte, 8), remote), inA, inB}
		p.Rest()
		for _, t := range all {
			s.same(pattern(8, 1), t.succeed(), t.Kind.String())
		}
		p.Rest()
		b.tell(a)
	}
}

func testPollSeesTheEnd(s *suite, a, b *end) {
	in := a.recv(8)
	a.pollUntilIdle()
	b.disconnect()
	a.pollUntil("the end", func(bool) bool { return len(a.events) > 0 })
	require.NoError(s, a.ended())
	require.ErrorIs(s, in.wait(), cm.ErrDisconnected)
	a.pollUntilIdle()
	a.poller().Rest()
}

// The sink sees a completion that overlaps another, or follows Disconnect.
func testPollOverlapsCalls(s *suite, a, b *end) {
	p := a.poller()
	remote, _ := b.device.register(pattern(4097, 1), cm.RemoteRead)
	over := make(chan struct{})
	poll := func() {
		for {
			p.Poll()
			runtime.Gosched()
			p.Poll()
			p.Rest()
			select {
			case <-over:
				return
			default:
			}
		}
	}
	var err error
	together(poll, poll, func() {
		defer close(over)
		err = a.repeat(cm.OpRead, make([]byte, 4097), remote, 30)
		together(a.disconnect, func() { _ = a.repeat(cm.OpRead, make([]byte, 4097), remote, 30) })
	})
	require.NoError(s, err)
	a.pollUntilIdle()
	p.Rest()
}

func testDestroyWithoutRest(s *suite, a, b *end) {
	in := b.recv(8)
	a.pollUntilIdle()
	a.pollFor(a.send([]byte("last")))
	a.destroy()
	s.same([]byte("last"), in.succeed(), "message")
	require.NoError(s, b.ended())
	if s.limits.CompletesEarly {
		require.NoError(s, a.settled())
	}
}

// A receive may be posted, and so be waited for, before there is a connection.
func testPollDuringHandshake(s *suite) {
	active := s.client.newID()
	toActive := active.recv(8)
	active.pollUntilIdle()
	active.poller().Rest()
	passive, dialed := s.listen().call(active, nil)
	toPassive := passive.recv(8)
	for _, e := range []*end{active, passive} {
		e.pollUntilIdle()
		e.poller().Rest()
	}
	require.NoError(s, passive.accept(nil))
	require.NoError(s, dialed())
	active.send([]byte("ping")).succeed()
	s.same([]byte("ping"), toPassive.succeed(), "message")
	passive.send([]byte("pong")).succeed()
	s.same([]byte("pong"), toActive.succeed(), "message")
}
