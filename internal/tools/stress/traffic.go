package stress

import (
	"bytes"
	"context"
	"errors"
	"net"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
)

// issue starts the side's Writes and Sends, and waits for none. It stops early, between two
// messages, when ctx or the connection has ended.
func (s *side) issue(ctx context.Context) (requests []*irp.Request) {
	out := s.Out
	for i := 0; i < out.Messages && ctx.Err() == nil && pending(s.ended.Err()); i++ {
		for j := i * out.Writes; j < (i+1)*out.Writes; j++ {
			requests = append(requests, s.ep.Write(out.piece(j), s.remote.Slice(uint64(j*out.WriteSize), s.remote.Len)))
		}
		s.issued.Add(1)
		requests = append(requests, s.ep.Send(out.message(i)))
		sleep(ctx, s.Gap)
	}
	return requests
}

// collect waits for what issue has started, and records the successes.
func (s *side) collect(requests []*irp.Request) {
	var sent, wrote int
	var failure error
	note := func(r *record) { r.Account.Sent, r.Account.Wrote = sent, wrote }
	defer s.update(note)
	for i, req := range requests {
		switch err := req.Wait(context.Background()); {
		case err != nil:
			failure = err
		case failure != nil:
			s.fail("a hole: transfer %d succeeded behind one that gave: %v", i, failure)
			return
		case i%(s.Out.Writes+1) < s.Out.Writes:
			wrote++
		default:
			sent++
			s.update(note)
		}
	}
	s.checkFailure(failure)
}

// checkFailure allows a transfer to fail only with its connection.
func (s *side) checkFailure(err error) {
	if err != nil && !errors.Is(err, cm.ErrDisconnected) && !errors.Is(err, net.ErrClosed) {
		s.fail("failed for no reason: %v", err)
	}
}

func (s *side) post(buf []byte) {
	afterEnd := s.ended != nil && s.ended.Err() == nil
	s.receives = append(s.receives, receive{s.ep.Recv(buf), buf, afterEnd})
}

// receive checks and records messages, and posts a new receive for each, until all have failed.
func (s *side) receive(ctx context.Context) {
	slowUntil := time.Now().Add(s.SlowFor)
	for count := 0; len(s.receives) > 0; {
		next := s.receives[0]
		s.receives = s.receives[1:]
		if err := next.Wait(context.Background()); err != nil {
			s.checkFailure(err)
			continue
		}
		s.checkMessage(count, next)
		count++
		s.update(func(r *record) { r.Account.Received = count })
		if time.Now().Before(slowUntil) {
			sleep(ctx, s.Pace)
		}
		s.post(next.buf)
	}
}

func (s *side) checkMessage(i int, r receive) {
	switch {
	case i >= s.In.Messages || !bytes.Equal(r.buf[:r.N()], s.In.message(i)):
		s.fail("wrong data in message %d", i)
	case r.afterEnd:
		s.fail("a nil end hides message %d, which was received later", i)
	case s.placed(i*s.In.Writes, s.In.Writes) < s.In.Writes:
		s.fail("a hole: a write was not in place when message %d arrived", i)
	}
}

// placed returns how many of count Writes, from number first on, are in place without a gap.
func (s *side) placed(first, count int) int {
	for i := range count {
		if !bytes.HasPrefix(s.region.Bytes()[(first+i)*s.In.WriteSize:], s.In.piece(first+i)) {
			return i
		}
	}
	return count
}
