package stress

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
)

// issue starts the side's Writes and Sends, and waits for none. It stops early, between two
// messages, when ctx or the connection has ended. A batch's request stands for each of its pieces.
func (s *side) issue(ctx context.Context) (requests []*irp.Request) {
	out := s.Out
	for i := 0; i < out.Messages && ctx.Err() == nil && pending(s.ended.Err()); i++ {
		if s.Batches {
			requests = append(requests, slices.Repeat([]*irp.Request{s.postBatch(i)}, out.Writes+1)...)
		} else {
			for j := i * out.Writes; j < (i+1)*out.Writes; j++ {
				requests = append(requests, s.ep.Write(out.piece(j), s.target(j)))
			}
			s.issued.Add(1)
			requests = append(requests, s.ep.Send(out.message(i)))
		}
		sleep(ctx, s.Gap)
	}
	return requests
}

func (s *side) target(write int) cm.Remote {
	return s.remote.Slice(uint64(write*s.Out.WriteSize), s.remote.Len)
}

func (s *side) postBatch(i int) *irp.Request {
	b, message := s.ep.NewBatch(), s.Out.message(i)
	for j := i * s.Out.Writes; j < (i+1)*s.Out.Writes; j++ {
		b.Write(s.Out.piece(j), s.target(j))
	}
	b.Send(message[:len(message)/3], message[len(message)/3:])
	s.issued.Add(1)
	return b.Post()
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

// receive checks and records messages until no more can come, and frees the buffer of each.
func (s *side) receive(ctx context.Context) {
	slowUntil, count := time.Now().Add(s.SlowFor), 0
	take := func(message []byte, afterEnd bool) {
		s.checkMessage(count, message, afterEnd)
		count++
		s.update(func(r *record) { r.Account.Received = count })
		if time.Now().Before(slowUntil) {
			sleep(ctx, s.Pace)
		}
	}
	if s.Pooled {
		s.receiveFromPool(take)
	}
	for len(s.receives) > 0 {
		next := s.receives[0]
		s.receives = s.receives[1:]
		if err := next.Wait(context.Background()); err != nil {
			s.checkFailure(err)
			continue
		}
		take(next.buf[:next.N()], next.afterEnd)
		s.post(next.buf)
	}
}

// receiveFromPool returns at the connection's end, or when the provider has closed the pool.
func (s *side) receiveFromPool(take func(message []byte, afterEnd bool)) {
	for {
		m, err := s.pool.Next(context.Background())
		if err != nil {
			s.checkFailure(err)
			return
		}
		if m.Ended {
			s.update(func(r *record) { r.Account.noteEnd(m) })
			return
		}
		take(m.Bytes, false)
		if err := m.Release(); err != nil {
			s.fail("%v", err)
		}
	}
}

func (s *side) checkMessage(i int, message []byte, afterEnd bool) {
	switch {
	case i >= s.In.Messages || !bytes.Equal(message, s.In.message(i)):
		s.fail("wrong data in message %d", i)
	case afterEnd:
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
