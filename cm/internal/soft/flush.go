package soft

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/fifo"
)

// flushes are a queue pair's pending OpFlush transfers. They wait beside the send queue, so that
// they hold up nothing behind them.
//
// The peer is asked with a probe: an empty Read, which it answers only when it has taken all that
// came before. One probe serves every flush whose earlier transfers have left by then.
type flushes struct {
	waiting          fifo.Queue[flush]
	probed, answered int // how many of the first of those a probe has left for, and come back for
	probes           fifo.Queue[probe]
}

type flush struct {
	op    *cm.Op
	after uint64 // how many transfers were posted to the send queue before it
}

type probe struct {
	flushes int   // how many it serves
	issued  tally // what had left before it
}

// probeOp stands for a probe among the Reads that await their responses. It never changes.
var probeOp = &cm.Op{Kind: cm.OpFlush}

func (q *QP) postFlush(op *cm.Op) {
	if q.flushes == nil {
		q.flushes = new(flushes)
	}
	q.flushes.waiting.Push(flush{op, q.retired + uint64(q.sends.Len())})
}

// needsProbe reports whether the i'th flush exists, and every transfer before it has left.
func (q *QP) needsProbe(i int) bool {
	f := q.flushes
	return i < f.waiting.Len() && f.waiting.At(i).after <= q.retired+uint64(q.issued)
}

// probeIsNext leaves half of the read depth to the user's Reads.
func (q *QP) probeIsNext() bool {
	f := q.flushes
	return f != nil && q.needsProbe(f.probed) && q.sendOffset == 0 &&
		q.mayFetch() && f.probes.Len() < max(q.outbound/2, 1)
}

func (q *QP) nextProbe(s *Segment) {
	f, p := q.flushes, probe{issued: q.delivery.issued}
	for ; q.needsProbe(f.probed); f.probed++ {
		p.flushes++
	}
	f.probes.Push(p)
	q.reads.Push(probeOp)
	q.respond = true
	*s = Segment{Kind: ReadRequest, Last: true, SinkKey: SinkKey}
}

func (q *QP) probeAnswered() {
	p := q.flushes.probes.Pop()
	q.flushes.answered += p.flushes
	q.delivery.confirm(p.issued)
}

// retireFlushes completes those that are answered, once the transfers before them are complete.
func (q *QP) retireFlushes() {
	for f := q.flushes; f != nil && f.answered > 0 && f.waiting.At(0).after <= q.retired; {
		f.answered--
		f.probed--
		complete(f.waiting.Pop().op, 0, nil)
	}
}

func (q *QP) failFlushes() {
	f := q.flushes
	q.flushes = nil
	for f != nil && f.waiting.Len() > 0 {
		complete(f.waiting.Pop().op, 0, q.Err())
	}
}
