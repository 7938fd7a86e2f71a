package shm

import (
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/ddp"
	"github.com/wv/wv/internal/guard"
)

const (
	pooledSize = 3 * wordSize // the payload of a kindPooled
	cacheLine  = 64
)

// transmit sends what there is room for now. If something is left, the last record
// is one that the peer answers, and that news brings the link back here.
//
// A transfer completes once it is in the segment, which the peer keeps mapped
// whatever becomes of this side.
func (c *conn) transmit() {
	if c.qp.Closed() || !c.qp.Pending() && c.loans.Len() == 0 {
		return
	}
	told := c.out.written
	// A fault is in a transfer's buffer, or in a chunk of the pool that has no page yet.
	if err := guard.Do(func() { c.sendRecords(&told) }); err != nil {
		c.qp.Fail(ddp.BadMemory, nil)
	}
	if c.out.written != told {
		c.link.tell(c, newsReady)
	}
	c.qp.Sent(!c.qp.Closed())
}

// sendRecords keeps told at the position up to which the peer has had news.
func (c *conn) sendRecords(told *uint64) {
	if err := c.out.refresh(); err != nil {
		c.fail(err)
		return
	}
	for c.loans.Len() > 0 && c.loans.At(0).until <= c.out.consumed {
		c.link.pool.giveBack(c.loans.Pop().offset)
	}
	for c.qp.Pending() && c.sendSegment() {
		if c.qp.Finishing() {
			c.out.lastData = c.out.written
		}
		if c.out.last == kindPooled { // the peer copies it out while the next goes in
			c.link.tell(c, newsReady)
			*told = c.out.written
		}
	}
	if c.qp.Pending() && !c.out.last.wantsAnswer() {
		c.out.commit(kindAsk, 0)
	}
}

// sendSegment reports whether there was room. A small segment goes in the ring, but
// leaves half of that for references to the pool. With the pool empty, a large one
// goes there too, piece by piece: slow, but never held up by other connections.
func (c *conn) sendSegment() bool {
	header, payload := c.qp.NextSize()
	payload = min(payload, chunkSize-cacheLine)
	switch room := c.out.room() - wordSize; { // after the check
	case header+payload <= min(room/2, maxInline):
		return c.sendInline(maxInline)
	case room >= pooledSize-wordSize && c.findPoolRoom(cacheLine+max(payload, soft.MinRoom)):
		return c.sendPooled(header)
	case room >= soft.MinRoom && c.loans.Len() == 0:
		return c.sendInline(min(room, maxInline))
	}
	return false
}

func (c *conn) sendInline(most int) bool {
	private := scratches.Get().(*scratch)
	defer scratches.Put(private)
	n, borrowed := c.qp.Next(private[:most])
	if n > 0 {
		c.out.putSegment(private[:n], borrowed)
	}
	return n > 0
}

// findPoolRoom reports whether the newest loan, perhaps a new one, has size bytes left.
func (c *conn) findPoolRoom(size int) bool {
	if c.loans.Len() > 0 && c.filled+size <= chunkSize {
		return true
	}
	offset, ok := c.link.pool.borrow(c.loans.Len())
	if ok {
		c.loans.Push(loan{offset: offset})
		c.filled = 0
	}
	return ok
}

// sendPooled ends the header on a cache line: a copy to an aligned place is faster.
func (c *conn) sendPooled(header int) bool {
	newest := c.loans.At(c.loans.Len() - 1)
	start := newest.offset + c.filled + cacheLine - header
	room := c.link.header.pools[c.link.side][start : newest.offset+chunkSize]
	n, borrowed := c.qp.Next(room)
	if n > 0 {
		check := headerCheck(room[:n])
		n += copyOut(room[n:], borrowed)
		c.out.putPooled(check, start, n)
		c.filled = (start - newest.offset + n + cacheLine - 1) &^ (cacheLine - 1)
		newest.until = c.out.written
	}
	return n > 0
}
