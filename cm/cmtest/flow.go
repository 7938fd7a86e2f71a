package cmtest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// flows waits until the id's flow is as wanted.
func (e *end) flows(what string, wanted func(cm.Flow) bool) {
	require.Eventually(e.suite, func() bool { return wanted(e.id.Flow()) }, e.suite.Timeout, time.Millisecond, what)
}

func testFlow(s *suite) {
	if !s.limits.EarlyMessages {
		s.Skip("no early messages")
	}
	idle := func(f cm.Flow) bool {
		return f == cm.Flow{OnLink: f.OnLink, Path: f.Path, PathNote: f.PathNote, TLS: f.TLS}
	}
	a, b := s.pair()
	b.flows("a new connection is idle", idle)

	for range 2 {
		a.send(pattern(100, 1)).succeed()
	}
	b.flows("two messages wait", func(f cm.Flow) bool {
		return f.Unreceived == 2 && f.UnreceivedBytes == 200 && f.Behind > 0 && !f.PushingBack
	})
	for range 2 {
		b.recv(100).succeed()
	}
	b.flows("they are received", idle)

	message := pattern(s.size(1<<20), 1)
	for range s.depth(48) {
		a.send(message)
	}
	b.flows("the receiver pushes back", func(f cm.Flow) bool { return f.PushingBack })
	a.flows("the sender knows", func(f cm.Flow) bool { return f.PeerPushingBack })
	a.disconnect()
	a.flows("nothing is pending after the end", idle)
}
