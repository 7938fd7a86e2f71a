package perf

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// connection is the client's end of one that a test uses. As in perftest, all its
// operations use the same memory.
type connection struct {
	op      Op
	ep      *endpoint.Endpoint
	out, in []byte
	remote  cm.Remote
	flow    flow // Only a stream of Sends has receipts and credits.
}

// slot holds one request of a connection at a time: that of a single call, or of a batch.
type slot struct {
	*connection
	batch *endpoint.Batch // nil for single calls
	req   *irp.Request    // nil before the first post
}

func (c *client) newSlot(conn *connection) *slot {
	if c.Batched {
		return &slot{connection: conn, batch: conn.ep.NewBatch()}
	}
	return &slot{connection: conn}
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

func (conn *connection) call() *irp.Request {
	switch conn.op {
	case Write:
		return conn.ep.Write(conn.out, conn.remote)
	case Read:
		return conn.ep.Read(conn.in, conn.remote)
	}
	return conn.ep.Send(conn.out)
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
