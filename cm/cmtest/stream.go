package cmtest

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// inbox is a [cm.Inbox] that is full from its first byte until it is told otherwise.
type inbox struct {
	ended chan error

	mu    sync.Mutex
	bytes []byte
	roomy bool
}

func (in *inbox) Put(b []byte) (full bool, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.bytes = append(in.bytes, b...)
	return !in.roomy, nil
}

func (in *inbox) End(err error) {
	select {
	case in.ended <- err:
	default:
	}
}

func (in *inbox) Charge(*cm.Account) {}
func (in *inbox) Sated() bool        { return false }
func (in *inbox) Wanted() int        { return 0 }

func (in *inbox) Unread() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.bytes)
}

// stream returns a connection whose passive side receives a stream.
func (s *suite) stream() (active, passive *end, in *inbox, stream cm.Stream) {
	active, in = s.client.newID(), &inbox{ended: make(chan error, 1)}
	passive, dialed := s.listen().call(active, nil)
	stream, err := passive.id.RecvStream(in)
	require.NoError(s, passive.accept(nil))
	require.NoError(s, dialed())
	if errors.Is(err, errors.ErrUnsupported) {
		s.Skip("no streams")
	}
	require.NoError(s, err)
	return active, passive, in, stream
}

func testStream(s *suite) {
	s.run("pushes back and ends", func(s *suite) {
		a, b, in, stream := s.stream()
		piece, count := pattern(s.size(1<<20), 1), s.depth(16)
		for range count {
			a.send(piece)
		}
		end := a.send(nil)
		b.flows("the receiver pushes back", func(f cm.Flow) bool { return f.PushingBack })
		require.Less(s, in.Unread(), count*len(piece))

		in.mu.Lock()
		in.roomy = true
		in.mu.Unlock()
		stream.Resume()
		end.succeed()
		cause, err := receive(s, in.ended, "the stream's end")
		require.NoError(s, err)
		require.Equal(s, io.EOF, cause)
		s.same(bytes.Repeat(piece, count), in.bytes, "the stream")
	})
	s.run("is cut", func(s *suite) {
		a, _, in, _ := s.stream()
		a.send([]byte("start")).succeed()
		require.Eventually(s, func() bool { return in.Unread() > 0 }, s.Timeout, time.Millisecond)
		a.destroy()
		cause, err := receive(s, in.ended, "the stream's end")
		require.NoError(s, err)
		require.ErrorIs(s, cause, cm.ErrDisconnected)
	})
}
