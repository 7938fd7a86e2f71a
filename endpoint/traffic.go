package endpoint

import "github.com/wv/wv/cm"

// Traffic counts this side's transfers by kind. Each piece of a batch is one, and a Write with
// immediate data is a Write and a Send. The peer's Writes, Reads and atomics are in none, since
// a device serves them unseen.
type Traffic struct {
	Sends, Recvs, Writes, Reads, Atomics Count
}

// Count is a number of transfers, and their bytes together.
type Count struct{ Transfers, Bytes int64 }

func (c *Count) add(d Count) {
	c.Transfers += d.Transfers
	c.Bytes += d.Bytes
}

// one is the Count of a single transfer.
func one(bytes int) Count { return Count{1, int64(bytes)} }

// count adds one transfer of that kind.
func (t *Traffic) count(kind cm.OpKind, size int) {
	switch kind {
	case cm.OpRecv:
		t.Recvs.add(one(size))
	case cm.OpSend:
		t.Sends.add(one(size))
	case cm.OpWrite:
		t.Writes.add(one(size))
	case cm.OpRead:
		t.Reads.add(one(size))
	case cm.OpFetchAdd, cm.OpCompareSwap:
		t.Atomics.add(one(size))
	}
}

// addSendQueue does not touch Recvs, which may have another lock.
func (t *Traffic) addSendQueue(u *Traffic) {
	t.Sends.add(u.Sends)
	t.Writes.add(u.Writes)
	t.Reads.add(u.Reads)
	t.Atomics.add(u.Atomics)
}

func (t *Traffic) add(u *Traffic) {
	t.addSendQueue(u)
	t.Recvs.add(u.Recvs)
}

// account keeps the figures of a transfer that is complete. It needs q.mu.
func (q *queue) account(t *transfer, n int, err error) {
	q.outstanding.remove(&t.entry)
	switch {
	case err != nil:
	case q.isSendQueue():
		q.done.addSendQueue(&t.traffic)
	default:
		q.done.Recvs.add(one(n))
	}
}

// traffic returns what has succeeded. Each count is kept under a lock that its transfers hold
// anyway, since atomic ones would slow a stream of small messages down. The caller holds none.
// d may be nil.
func (d *dataPlane) traffic() (t Traffic) {
	if d == nil {
		return t
	}
	d.sends.mu.Lock()
	t.addSendQueue(&d.done)
	d.sends.mu.Unlock()
	d.recvs.mu.Lock()
	t.Recvs = d.done.Recvs
	d.recvs.mu.Unlock()
	if a := d.attachment.Load(); a != nil {
		a.pool.arrivals.Lock()
		t.Recvs.add(a.received)
		a.pool.arrivals.Unlock()
	}
	if s := d.stream.Load(); s != nil {
		pieces, bytes := s.inbox.Arrived()
		t.Recvs.add(Count{pieces, bytes})
	}
	return t
}
