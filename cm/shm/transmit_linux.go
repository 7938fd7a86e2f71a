package shm

import (
	"math"

	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/guard"
)

// maxRun is the length from which a run takes no further segment, so that the peer copies one
// out while the next goes in.
const maxRun = 16 << 10

// transmit sends what there is room for now, and reports whether that was any. If something is
// left, the peer is bound to send a signal that brings this side back here.
//
// A transfer completes once it is in the segment, which the peer keeps mapped
// whatever becomes of this side.
func (c *conn) transmit() (sent bool) {
	if c.QP.Closed() || !c.QP.Pending() && c.loans.Len() == 0 {
		return false
	}
	before := c.out.written
	// A fault is in a transfer's buffer, or in a chunk of the pool that has no page yet.
	if err := guard.Do(c.sendRecords); err != nil {
		c.QP.Fail(soft.BadMemory)
	}
	c.QP.Sent(!c.QP.Closed())
	return c.out.written != before
}

func (c *conn) sendRecords() {
	if !c.QP.Pending() {
		c.reclaim()
	}
	for c.maySend() {
		consumed := c.out.consumed
		if sent := c.sendRun(); !sent {
			c.reclaim()
			if c.out.consumed != consumed {
				continue // the peer's answer may be the very signal that is being handled
			}
			c.askForRoom()
			return
		}
		if c.QP.Finishing() {
			c.out.lastData = c.out.written
		}
		if !c.Corked || c.QP.Pending() {
			c.ringDoorbell()
		}
	}
}

// maySend holds a Send back while the peer has enough early messages. It could leave that in
// the pool, but a stalled connection would then keep chunks from the others. The end of a stream
// needs no room there.
func (c *conn) maySend() bool {
	if !c.QP.Pending() {
		return false
	}
	if c.out.lane.full.Load() == 0 {
		return true
	}
	kind, payload := c.QP.Peek()
	waits := kind == soft.Send && (payload > 0 || !c.QP.Streams())
	if waits {
		c.reclaim()
	}
	return !waits
}

func (c *conn) askForRoom() {
	if !c.out.last.wantsAnswer() && !c.QP.Closed() {
		c.out.commit(kindAsk, 0)
		c.ringDoorbell()
	}
}

// ringDoorbell follows a change to the rings. The caller guards against faults.
func (c *conn) ringDoorbell() {
	if c.out.lane.polled.Load() == 0 {
		c.link.tell(c, signalReady)
	}
}

// reclaim learns what the peer has consumed, and gives back the chunks that it is done with.
// Asking costs a cache miss, so it is left until there is a need.
func (c *conn) reclaim() {
	if err := c.out.refresh(); err != nil {
		c.fail(err)
		return
	}
	for c.loans.Len() > 0 && c.loans.At(0).until <= c.out.consumed {
		c.link.pool.giveBack(c.loans.Pop().offset)
	}
}

// sendRun reports whether there was room. A small segment goes in the ring, unless more
// follow, or it would take the half that is for references to the pool. With the pool empty,
// all goes there, piece by piece: slow, but never held up by other connections.
func (c *conn) sendRun() bool {
	_, payload := c.QP.Peek()
	size := descriptorSize + payload
	small := size <= maxPayload && c.QP.Alone()
	if small && size > c.out.room()/2 {
		c.reclaim()
	}
	switch room := c.out.room(); {
	case c.QP.Closed():
		return false
	case small && size <= room/2:
		c.sendInline(size)
	case room >= pooledSize && c.findPoolRoom(min(cacheLine+payload, maxRun)):
		c.sendPooled()
	case room >= descriptorSize+roundUp(soft.AtomicRequestSize, wordSize) && c.loans.Len() == 0:
		c.sendInline(min(room, maxPayload) &^ (wordSize - 1))
	default:
		return false
	}
	return true
}

func (c *conn) sendInline(most int) {
	if n := c.fill(c.out.payload()[:most]); n > 0 {
		c.out.commit(kindInline, n)
	}
}

// findPoolRoom reports whether the newest loan, perhaps a new one, has size bytes left.
func (c *conn) findPoolRoom(size int) bool {
	if c.loans.Len() > 0 && c.filled+size <= chunkSize {
		return true
	}
	c.reclaim()
	offset, ok := c.link.borrow(c.loans.Len())
	if ok {
		c.loans.Push(loan{offset: offset})
		c.filled = 0
	}
	return ok
}

func (c *conn) sendPooled() {
	newest := c.loans.At(c.loans.Len() - 1)
	start := newest.offset + c.filled
	if n := c.fill(c.link.header.pools[c.link.side][start : newest.offset+chunkSize]); n > 0 {
		c.out.putPooled(start, n)
		c.filled += roundUp(n, cacheLine)
		newest.until = c.out.written
	}
}

// fill returns the length of the run that it has written. Only the first segment is cut to fit.
func (c *conn) fill(run []byte) (n int) {
	var s soft.Segment
	for at := 0; at < maxRun && c.QP.Pending(); at = roundUp(n, wordSize) {
		_, payload := c.QP.Peek()
		aligned := payload >= minAligned && len(run) > minAligned
		start := payloadAt(at, aligned)
		if at > 0 && payload > len(run)-start {
			break
		}
		if ok := c.QP.Next(&s, run[start:], math.MaxInt); !ok {
			break
		}
		putDescriptor(run[at:], &s, aligned)
		n = start + len(s.Payload)
	}
	return n
}
