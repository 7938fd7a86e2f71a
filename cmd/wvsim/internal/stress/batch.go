package stress

import (
	"slices"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// issue starts the transfers from low to high, which are one or else a batch. Each piece of a
// batch is tracked as a request of its own, with the result of the whole.
func (e *end) issue(low, high int) (own []*request) {
	var regions []*endpoint.Region
	total := 0
	for i := low; i < high; i++ {
		t := &e.transfers[i]
		req := &request{transfer: t, buf: make([]byte, len(t.data)), follows: i > low}
		switch t.kind {
		case cm.OpFlush:
			req.behind = e.transfers[:i]
		case cm.OpSend, cm.OpWrite:
			copy(req.buf, t.data)
		}
		if t.registered {
			if region, err := e.host.Register(req.buf, cm.Local); err == nil { // a transfer can do without
				regions = append(regions, region)
			}
		} else {
			e.registerLarge(req.buf)
		}
		own, total = append(own, req), total+len(t.data)
		if t.immediate { // which N does not count
			total -= cm.ImmediateSize
		}
	}
	var started *irp.Request
	if own[0].batched {
		started = e.postBatch(own)
	} else {
		started = e.post(own[0])
	}
	for _, req := range own {
		req.Request, req.others = started, total-len(req.data)
		e.track(req)
	}
	for _, region := range regions {
		e.round.Check(region.Close())
	}
	for _, req := range own {
		if e.step(req); req.awaited {
			_ = req.wait(e.round.ctx)
		}
	}
	return own
}

func (e *end) target(t *transfer) cm.Remote {
	return e.peer.Remote.Slice(uint64(t.offset), e.peer.Remote.Len)
}

func (e *end) post(req *request) *irp.Request {
	switch req.kind {
	case cm.OpSend:
		return e.ep.Send(req.buf)
	case cm.OpWrite:
		return e.ep.Write(req.buf, e.target(req.transfer))
	case cm.OpFlush:
		return e.ep.Flush()
	default:
		return e.ep.Read(req.buf, e.target(req.transfer))
	}
}

func (e *end) postBatch(pieces []*request) *irp.Request {
	e.round.counts.batches.Add(1)
	b := e.ep.NewBatch()
	for i, req := range pieces {
		if added := e.addVerb(b, req); added {
			continue
		}
		switch req.kind {
		case cm.OpSend:
			b.Send(slices.Collect(slices.Chunk(req.buf, 1+len(req.buf)/(1+i%5)))...)
		case cm.OpWrite:
			b.Write(req.buf, e.target(req.transfer))
		default:
			b.Read(req.buf, e.target(req.transfer))
		}
	}
	return b.Post()
}

// batchEnd returns where the batch ends that starts at low, or the single transfer. That is limit
// at the latest.
func (p *plan) batchEnd(low, limit int) int {
	high := low + 1
	for p.transfers[low].batched && high < limit && p.transfers[high].batched && !p.transfers[high-1].awaited {
		high++
	}
	return high
}
