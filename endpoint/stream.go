package endpoint

import (
	"context"

	"github.com/wv/wv/cm"
)

// Inbox is where a [Stream]'s bytes go. Its methods are called with locks held, so they must not
// call the endpoint, and only Sleep may block.
type Inbox interface {
	cm.Inbox
	// Ready reports whether there are bytes to read, or an end.
	Ready() bool
	// Sleep returns when the inbox is Ready or ctx has ended.
	Sleep(ctx context.Context)
	// Arrived returns how often Put has taken bytes, and how many in all.
	Arrived() (pieces, bytes int64)
}

// Stream is an endpoint that receives one stream of bytes. It is what package rdmanet builds a
// net.Conn on, and most programs want that instead. Its methods are safe for concurrent use, also
// after the endpoint's Free.
type Stream struct {
	ep    *Endpoint
	inner cm.Stream
	inbox Inbox
}

// RecvStream has the peer's messages go to an inbox as they arrive, and an empty one end the stream.
// It comes before Connect or Accept, and in place of any Recv. The error matches
// [errors.ErrUnsupported] on a transport that does not push back by itself.
func (ep *Endpoint) RecvStream(inbox Inbox) (*Stream, error) {
	d := ep.dataPlane()
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if err := ep.checkNoReceives(d); err != nil {
		return nil, ep.opError("receive stream", err)
	}
	s := &Stream{ep: ep, inbox: inbox}
	err := ep.prepare(func() (err error) {
		s.inner, err = ep.id.RecvStream(inbox)
		return err
	})
	if err != nil {
		return nil, ep.opError("receive stream", err)
	}
	d.stream.Store(s)
	return s, nil
}

// Await returns when the inbox is Ready or ctx has ended. Like a request's Wait, it polls first.
func (s *Stream) Await(ctx context.Context) {
	if source := s.ep.dataPlane().pollSource(); source != nil {
		if hit := source.Spin(ctx, s.inbox.Ready); hit {
			return
		}
		source.Sleep(1)
		defer source.Sleep(-1)
		source.HandBack()
	}
	s.inbox.Sleep(ctx)
}

// Resume says that the inbox has room again, or a reader that waits.
func (s *Stream) Resume() { s.call(cm.Stream.Resume) }

// Cork says that the endpoint will be freed as soon as the next Send has succeeded, so that the peer
// can hear of both at once.
func (s *Stream) Cork() { s.call(cm.Stream.Cork) }

// Recall gives back the buffers of the pending Sends, which go on from a copy.
func (s *Stream) Recall() {
	if open := s.call(cm.Stream.Recall); !open {
		s.ep.free() // which has begun, and gives the buffers back too
	}
}

// call reports false if Free has begun.
func (s *Stream) call(method func(cm.Stream)) (open bool) {
	open = s.ep.gate.Enter()
	if open {
		defer s.ep.gate.Leave()
		method(s.inner)
	}
	return open
}
