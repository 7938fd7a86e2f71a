package cmtest

import (
	"bytes"
	"net"
	"sync"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

func testLimits(s *suite) {
	l := s.limits
	assert.NotEmpty(s, l.Network)
	assert.GreaterOrEqual(s, min(l.ConnectData, l.AcceptData, l.RejectData), 56, "private data")
	assert.Positive(s, l.QueueDepth)
	assert.Positive(s, l.MaxMessage)
	assert.GreaterOrEqual(s, l.MaxUnregistered, 0)
	assert.LessOrEqual(s, l.MaxUnregistered, l.MaxMessage)
	s.pair()
	assert.Equal(s, l, s.client.Limits(), "after use")
}

// privateData returns the cases for a limit. One ends in zeros, which are not padding.
func privateData(limit, seed int) [][]byte {
	return [][]byte{nil, pattern(1, seed), {byte(seed), 0, 0}, pattern(56, seed), pattern(limit-1, seed), pattern(limit, seed)}
}

func testHandshake(s *suite) {
	l := s.listen()
	host, port, err := net.SplitHostPort(l.addr)
	require.NoError(s, err)
	assert.Equal(s, s.Host, host)
	assert.NotEqual(s, "0", port)

	replies := privateData(s.limits.AcceptData, 2)
	for i, request := range privateData(s.limits.ConnectData, 1) {
		active := s.client.newID()
		passive, dialed := l.call(active, request)
		require.NoError(s, passive.accept(replies[i]))
		require.NoError(s, dialed())
		s.same(s.padded(request, s.limits.ConnectData), passive.peerData, "Connect's private data")
		s.same(s.padded(replies[i], s.limits.AcceptData), active.peerData, "Accept's private data")

		for _, e := range []cm.Event{active.established, passive.request, passive.established} {
			require.NotNil(s, e.Local, "Local in event %q", e.Kind)
			require.NotNil(s, e.Remote, "Remote in event %q", e.Kind)
		}
		assert.Equal(s, l.addr, active.established.Remote.String())
		for _, e := range []cm.Event{passive.request, passive.established} {
			assert.Equal(s, l.addr, e.Local.String())
			assert.Equal(s, active.established.Local.String(), e.Remote.String())
		}
	}
}

func testConnectToSelf(s *suite) {
	active := s.server.newID()
	passive := s.listen().connect(active)
	active.tell(passive)
	passive.tell(active)
}

// The private data is compared last, since a sink may keep it.
func testConcurrentHandshakes(s *suite) {
	const n = 16
	l := s.listen()
	var wg sync.WaitGroup
	defer wg.Wait()
	var actives []*end
	for i := range n {
		active := s.client.newID()
		actives = append(actives, active)
		wg.Go(func() { assert.NoError(s, active.dial(l.addr, pattern(32, i))) })
	}
	var requests, want []string
	var passives []*end
	for range n {
		passive, err := receive(s, l.requests, "a request")
		require.NoError(s, err)
		passives = append(passives, passive)
		wg.Go(func() { assert.NoError(s, passive.accept(passive.peerData)) })
	}
	wg.Wait()
	for i, active := range actives {
		s.same(s.padded(pattern(32, i), s.limits.AcceptData), active.peerData, "echoed private data")
		requests = append(requests, string(passives[i].peerData))
		want = append(want, string(s.padded(pattern(32, i), s.limits.ConnectData)))
	}
	assert.ElementsMatch(s, want, requests)
}

func (s *suite) rejectedWith(data []byte, err error) {
	s.Helper()
	var rejected *cm.RejectError
	require.ErrorAs(s, err, &rejected)
	assert.NotErrorIs(s, err, cm.ErrRefused)
	s.same(s.padded(data, s.limits.RejectData), rejected.Data, "Reject's private data")
}

func testReject(s *suite) {
	s.run("with data", func(s *suite) {
		l := s.listen()
		for _, data := range privateData(s.limits.RejectData, 3) {
			active := s.client.newID()
			in := active.recv(8)
			passive, dialed := l.call(active, nil)
			require.NoError(s, passive.id.Reject(bytes.Clone(data)))
			s.rejectedWith(data, dialed())
			require.Error(s, in.wait())
			require.Error(s, passive.id.Accept(cm.Params{}), "Accept after Reject")
		}
	})
	s.run("survives Close", func(s *suite) {
		passive, dialed := s.listen().call(s.client.newID(), nil)
		require.NoError(s, passive.id.Reject([]byte("busy")))
		passive.disconnect()
		s.server.close()
		s.rejectedWith([]byte("busy"), dialed())
	})
	s.eachEnding(func(s *suite, stop func(*end)) {
		passive, dialed := s.listen().call(s.client.newID(), nil)
		stop(passive)
		s.rejectedWith(nil, dialed())
	})
}

func testRefusal(s *suite) {
	l := s.listen()
	refused := func(why string) {
		err := s.client.newID().dial(l.addr, nil)
		require.ErrorIs(s, err, cm.ErrRefused, why)
		assert.NotErrorAs(s, err, new(*cm.RejectError), why)
	}
	l.refuse.Store(true)
	refused("the sink returned nil")
	l.refuse.Store(false)
	passive, dialed := l.call(s.client.newID(), nil)
	require.NoError(s, passive.id.Refuse())
	require.ErrorIs(s, dialed(), cm.ErrRefused, "Refuse")
	assert.NotErrorAs(s, dialed(), new(*cm.RejectError), "Refuse")
	l.connect(s.client.newID()) // also keeps other programs off the port
	l.destroy()
	refused("nobody listens")
}

func testPortInUse(s *suite) {
	l := s.listen()
	for _, d := range []*device{s.server, s.client} {
		_, err := d.listen(l.addr)
		require.ErrorIs(s, err, syscall.EADDRINUSE)
	}
	l.destroy()
	again, err := s.server.listen(l.addr)
	require.NoError(s, err, "Destroy frees the address")
	again.connect(s.client.newID())
}

func testBind(s *suite) {
	l := s.listen()
	active := s.client.newID()
	_, err := active.id.Bind(l.addr)
	require.ErrorIs(s, err, syscall.EADDRINUSE)

	local, err := active.id.Bind(s.anyPort())
	require.NoError(s, err, "a failed Bind leaves the id usable")
	assert.NotEqual(s, s.anyPort(), local.String())
	passive := l.connect(active)
	assert.Equal(s, local.String(), active.established.Local.String())
	assert.Equal(s, local.String(), passive.request.Remote.String())

	unused := s.client.newID()
	local, err = unused.id.Bind(s.anyPort())
	require.NoError(s, err)
	unused.destroy()
	again, err := s.client.newID().id.Bind(local.String())
	require.NoError(s, err, "Destroy frees the address")
	assert.Equal(s, local.String(), again.String())
}

func testListenerDestroy(s *suite) {
	l := s.listen()
	active := s.client.newID()
	passive := l.connect(active)
	unanswered, dialed := l.call(s.client.newID(), nil)

	l.refuse.Store(true)
	var wg sync.WaitGroup
	for range 8 {
		late := s.client.newID()
		wg.Go(func() { assert.Error(s, late.dial(l.addr, nil)) })
	}
	l.destroy()
	wg.Wait()

	require.NoError(s, unanswered.accept(nil))
	require.NoError(s, dialed())
	active.tell(passive)
}
