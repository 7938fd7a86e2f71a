package perf

import (
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// batch is one of a link's batches, and its request once it has been posted.
type batch struct {
	link *link
	ops  *endpoint.Batch
	req  *irp.Request
}

func (l *link) newBatch() *batch { return &batch{link: l, ops: l.ep.NewBatch()} }

// await returns when the batch may be posted again.
func (b *batch) await() error {
	if b.req == nil {
		return nil
	}
	return b.req.Await(forever)
}

// post starts n operations, once the server has room for them.
func (b *batch) post(n int) error {
	l := b.link
	if err := l.flow.spend(n); err != nil {
		return err
	}
	for range n {
		switch l.op {
		case Write:
			b.ops.Write(l.out, l.remote)
		case Read:
			b.ops.Read(l.in, l.remote)
		default:
			b.ops.Send(l.out)
		}
	}
	b.req = b.ops.Post()
	return nil
}

// repost posts n operations when the earlier ones are complete.
func (b *batch) repost(n int) error {
	if err := b.await(); err != nil {
		return err
	}
	return b.post(n)
}

// roundTrip is a Write and a Flush, or a Read.
func (b *batch) roundTrip() error {
	if err := b.post(1); err != nil {
		return err
	}
	if b.link.op == Write {
		if err := b.link.ep.Flush().Await(forever); err != nil {
			return err
		}
	}
	return b.await()
}

// batchedStream is the streams of all links, which one goroutine keeps full.
type batchedStream struct {
	links   []*link
	batches []*batch
	pieces  int
}

func (c *client) newBatchedStream() *batchedStream {
	s := &batchedStream{links: c.links, pieces: c.Pieces}
	for range c.batches() {
		for _, l := range c.links {
			s.batches = append(s.batches, l.newBatch())
		}
	}
	return s
}

func (s *batchedStream) run(m *meter) error {
	keepFull := s.throughPort
	if len(s.links) == 1 {
		keepFull = s.inTurn
	}
	if err := keepFull(m); err != nil {
		return err
	}
	for _, b := range s.batches {
		if err := b.await(); err != nil {
			return err
		}
	}
	for _, l := range s.links {
		if err := l.endStream(m); err != nil {
			return err
		}
	}
	return nil
}

// inTurn serves one link, whose batches complete in the order of their posting.
func (s *batchedStream) inTurn(m *meter) error {
	for i := 0; m.running(); i++ {
		if err := s.batches[i%len(s.batches)].repost(s.pieces); err != nil {
			return err
		}
		m.operations += int64(s.pieces)
	}
	return nil
}

// throughPort posts each batch again when a port reports its completion.
func (s *batchedStream) throughPort(m *meter) error {
	port := irp.NewPort()
	defer port.Close()
	post := func(i uint64) error {
		if err := s.batches[i].post(s.pieces); err != nil {
			return err
		}
		m.operations += int64(s.pieces)
		return s.batches[i].req.Notify(port, i)
	}
	for i := range s.batches {
		if err := post(uint64(i)); err != nil {
			return err
		}
	}
	completions := make([]irp.Completion, 64)
	for pending := len(s.batches); pending > 0; {
		n, err := port.Wait(forever, completions)
		if err != nil {
			return err
		}
		for _, c := range completions[:n] {
			switch {
			case c.Err != nil:
				err = c.Err
			case m.running():
				err = post(c.Tag)
			default:
				pending--
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
