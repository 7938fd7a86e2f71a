package cmtest

import (
	"errors"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// eachEnding runs test with each way to end an id. The id's sink checks that its
// transfers are then complete, and that nothing follows.
func (s *suite) eachEnding(test func(s *suite, stop func(*end))) {
	s.run("Destroy", func(s *suite) { test(s, func(e *end) { e.destroy() }) })
	s.run("Disconnect", func(s *suite) {
		test(s, func(e *end) {
			e.disconnect()
			e.disconnect()
			if _, err := e.try(cm.OpRecv, make([]byte, 8), cm.Remote{}); err == nil {
				e.suite.breach("Post succeeded after Disconnect")
			}
		})
	})
}

func testEndBeforeRequest(s *suite) {
	s.eachEnding(func(s *suite, stop func(*end)) {
		l := s.listen()
		for stage, advance := range map[string]func(*end) error{
			"new":       func(*end) error { return nil },
			"bound":     func(e *end) error { _, err := e.id.Bind(s.anyPort()); return err },
			"resolving": func(e *end) error { _, err := e.id.Resolve(l.addr); return err },
			"resolved":  func(e *end) error { return e.resolve(l.addr) },
		} {
			e := s.client.newID()
			in := e.recv(8)
			require.NoError(s, advance(e), stage)
			stop(e)
			require.ErrorIs(s, in.wait(), cm.ErrDisconnected, stage)
		}
		assert.Empty(s, l.requests)
	})
	s.run("later calls fail", func(s *suite) {
		l := s.listen()
		fresh, resolved := s.client.newID(), s.client.newID()
		require.NoError(s, resolved.resolve(l.addr))
		passive, _ := l.call(s.client.newID(), nil)
		together(fresh.disconnect, resolved.disconnect, passive.disconnect)

		_, err := fresh.id.Bind(s.anyPort())
		assert.Error(s, err, "Bind")
		_, err = fresh.id.Resolve(l.addr)
		assert.Error(s, err, "Resolve")
		assert.Error(s, resolved.id.Connect(cm.Params{}), "Connect")
		assert.Error(s, passive.id.Accept(cm.Params{}), "Accept")
		assert.Error(s, passive.id.Reject(nil), "Reject")
	})
}

// request takes a new id as far as Connect, and returns it with its peer.
func (s *suite) request() (active, passive *end) {
	l, active := s.listen(), s.client.newID()
	require.NoError(s, active.resolve(l.addr))
	require.NoError(s, active.id.Connect(cm.Params{}))
	passive, err := receive(s, l.requests, "a request")
	require.NoError(s, err)
	return active, passive
}

// finish carries the handshake on, if it can, and waits until it or the connection ends.
func (e *end) finish() {
	for {
		event, err := e.next(cm.EventReply, cm.EventEstablished)
		if err != nil || event.Kind == cm.EventReply && e.id.Establish() != nil {
			return
		}
	}
}

// The other side need not notice until its own next step, which may even succeed.
func testEndDuringHandshake(s *suite) {
	s.eachEnding(func(s *suite, stop func(*end)) {
		s.run("active before the answer", func(s *suite) {
			active, passive := s.request()
			in := active.recv(8)
			together(func() { stop(active) }, func() {
				if passive.id.Accept(cm.Params{}) == nil {
					passive.finish()
				}
			})
			require.ErrorIs(s, in.wait(), cm.ErrDisconnected)
		})
		s.run("active after the answer", func(s *suite) {
			active, passive := s.request()
			require.NoError(s, passive.id.Accept(cm.Params{}))
			_, err := active.next(cm.EventReply, cm.EventEstablished)
			require.NoError(s, err)
			stop(active)
			passive.finish()
		})
		s.run("passive after its answer", func(s *suite) {
			active, passive := s.request()
			in := passive.recv(8)
			require.NoError(s, passive.id.Accept(cm.Params{}))
			stop(passive)
			require.ErrorIs(s, in.wait(), cm.ErrDisconnected)
			active.finish()
		})
	})
}

func testEndConnection(s *suite) {
	s.eachEnding(func(s *suite, stop func(*end)) {
		s.eachSide(func(s *suite, a, b *end) {
			last := b.recv(8)
			flushed := []*transfer{a.recv(8), a.recv(8), b.recv(8), b.recv(8)}
			a.send([]byte("last")).succeed()
			stop(a)
			require.NoError(s, b.ended(), "an orderly end")
			s.same([]byte("last"), last.succeed(), "message")
			for _, t := range flushed {
				require.ErrorIs(s, t.wait(), cm.ErrDisconnected)
			}
			for _, kind := range []cm.OpKind{cm.OpSend, cm.OpRecv, cm.OpWrite, cm.OpRead} {
				_, err := b.try(kind, make([]byte, 8), cm.Remote{Len: 8, Key: 1})
				require.ErrorIs(s, err, cm.ErrDisconnected, "posting a %v after the end", kind)
			}
			stop(b)
		})
	})
}

func testDisconnectOverlapsCalls(s *suite) {
	for range 8 {
		l, active := s.listen(), s.client.newID()
		l.refuse.Store(true)
		require.NoError(s, active.resolve(l.addr))
		// The calls fail if they lose their races. The sinks judge the outcome.
		together(func() { _ = active.id.Connect(cm.Params{}) }, active.disconnect, active.postReceives)

		active, passive := s.request()
		together(func() { _ = passive.id.Accept(cm.Params{}) }, passive.disconnect, passive.postReceives)
		active.finish()
		together(active.destroy, passive.destroy)

		active, passive = s.pair()
		together(active.postReceives, active.disconnect, active.disconnect, passive.postReceives, passive.disconnect)
		together(active.destroy, passive.destroy)
	}
}

func (e *end) postReceives() {
	for range e.suite.depth(8) {
		_, _ = e.try(cm.OpRecv, make([]byte, 8), cm.Remote{})
	}
	e.disconnect()
}

func testDestroyUnderTraffic(s *suite) {
	s.eachSide(func(s *suite, a, b *end) {
		data := pattern(s.size(512<<10), 1)
		remote, _ := b.device.register(data, cm.RemoteRead)
		var mine []*transfer
		for range s.depth(8) / 2 {
			b.recv(len(data))
			mine = append(mine, a.recv(len(data)),
				a.post(cm.OpRead, make([]byte, len(data)), remote), a.send(make([]byte, len(data))))
		}
		together(func() { _ = b.repeat(cm.OpSend, data, cm.Remote{}, len(mine)/3) }, func() {
			a.destroy()
			for _, t := range mine {
				clear(t.Buf)
			}
		})
		b.destroy()
		a.device.close()
		for _, t := range mine {
			s.same(make([]byte, len(data)), t.Buf, "a "+t.Kind.String()+"'s buffer after Destroy")
		}
	})
}

// The peer is sending meanwhile, which makes a plain TCP close lose the message.
func testSendSurvivesClose(s *suite) {
	for round := range 4 {
		s.eachSide(func(s *suite, a, b *end) {
			message, chatter := pattern(s.size(512<<10), 1), s.depth(256)
			if s.limits.MayLoseLastSends {
				chatter = 0
			}
			in := b.recv(len(message))
			for range chatter {
				a.recv(8)
			}
			var wg sync.WaitGroup
			defer wg.Wait()
			wg.Go(func() { _ = b.repeat(cm.OpSend, []byte("chatter"), cm.Remote{}, chatter) })
			a.send(message).succeed()
			if round%2 == 1 {
				a.disconnect()
			}
			a.device.close()
			s.same(message, in.succeed(), "message")
		})
	}
}

func testDisconnectWithACause(s *suite) {
	s.eachSide(func(s *suite, a, b *end) {
		a.id.Disconnect(errors.New("a transfer has failed"))
		if err := b.ended(); !s.limits.HidesCrashes {
			require.Error(s, err, "the end looks orderly")
		}
	})
}
