package perf

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// link is the client's end of one of a test's connections. As in perftest, all its
// operations use the same memory.
type link struct {
	op      Op
	ep      *endpoint.Endpoint
	out, in []byte
	remote  cm.Remote
	flow    flow // Only a stream of Sends has receipts and credits.
}

// slot holds one request of a link at a time: that of a single call, or of a batch.
type slot struct {
	*link
	batch *endpoint.Batch // nil for single calls
	req   *irp.Request    // nil before the first post
}

func (c *client) newSlot(l *link) *slot {
	if c.Batched {
		return &slot{link: l, batch: l.ep.NewBatch()}
	}
	return &slot{link: l}
}

// await returns when the slot's operations are complete.
func (s *slot) await() error {
	if s.req == nil {
		return nil
	}
	return s.req.Await(forever)
}

// post starts n operations, once the slot is free and the server has room for them. A single
// call is one operation.
func (s *slot) post(n int) error {
	if err := s.await(); err != nil {
		return err
	}
	if err := s.flow.spend(n); err != nil {
		return err
	}
	if s.batch == nil {
		s.req = s.call()
		return nil
	}
	for range n {
		switch s.op {
		case Write:
			s.batch.Write(s.out, s.remote)
		case Read:
			s.batch.Read(s.in, s.remote)
		default:
			s.batch.Send(s.out)
		}
	}
	s.req = s.batch.Post()
	return nil
}

func (l *link) call() *irp.Request {
	switch l.op {
	case Write:
		return l.ep.Write(l.out, l.remote)
	case Read:
		return l.ep.Read(l.in, l.remote)
	}
	return l.ep.Send(l.out)
}

// roundTrip is a Send and its echo, a Write and a Flush, or a Read.
func (s *slot) roundTrip() error {
	if s.op == Send {
		echo := s.ep.Recv(s.in)
		return irp.WaitAll(forever, s.call(), echo)
	}
	if err := s.post(1); err != nil {
		return err
	}
	if s.op == Write {
		return irp.WaitAll(forever, s.req, s.ep.Flush())
	}
	return s.await()
}
