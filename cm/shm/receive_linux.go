package shm

import (
	"bytes"

	"github.com/wv/wv/internal/ddp"
)

// maxInFlight is the most bytes of segments that a sender can have in a lane.
const maxInFlight = maxLoans*chunkSize + ringSize

// receive handles the records that are there now, until the queue pair declines one.
// The ring then fills up, which pushes back on this connection's sender alone.
func (c *conn) receive() {
	c.stalled = false
	if !c.qp.Closed() {
		c.touch(c.receiveRecords)
	}
}

func (c *conn) receiveRecords() {
	err := c.in.refresh()
	for budget := maxInFlight; err == nil && c.in.left > 0 && !c.qp.Closed() && !c.stalled; {
		var n int
		n, err = c.receiveRecord()
		if n > budget {
			err = corrupt("segment length")
		}
		budget -= n
	}
	if err != nil {
		c.fail(err)
	}
}

// drain takes in all that a peer has left behind, whether or not receives are posted.
func (c *conn) drain() {
	if !c.qp.Closed() {
		c.qp.Unbind()
		c.receive()
	}
	if c.qp.Unsettled() && !c.link.isCorrupt() {
		c.touch(c.findLastSegments)
	}
}

// findLastSegments gives a closed queue pair the peer's marks and Terminate. It consumes
// nothing, and leaves the pool alone, whose chunks the peer may have taken back.
func (c *conn) findLastSegments() {
	if !c.qp.Closed() {
		return
	}
	in := c.in
	for err := in.refresh(); err == nil && in.left > 0; {
		var k kind
		var payload []byte
		k, payload, err = in.peek()
		if err == nil && k == kindSegment && len(payload) >= wordSize {
			err = c.deliver(payload[:wordSize], payload[wordSize:])
		}
		in.pass(payload)
	}
}

// receiveRecord returns the length of the segment that it has delivered, if any.
func (c *conn) receiveRecord() (int, error) {
	k, payload, err := c.in.peek()
	if err != nil {
		return 0, err
	}
	if c.phase != established {
		copied := bytes.Clone(payload)
		c.in.skip(payload) // first, so that the client never repeats a request that was seen
		c.onHandshake(k, copied)
		return 0, nil
	}
	var segment []byte
	switch {
	case k == kindAsk:
	case k == kindSegment && len(payload) >= wordSize:
		segment = payload[wordSize:]
	case k == kindPooled:
		if segment = c.pooled(payload); segment == nil {
			return 0, corrupt("segment length")
		}
	default:
		return 0, corrupt("record kind")
	}
	if k != kindAsk {
		if err := c.deliver(payload[:wordSize], segment); err != nil || c.stalled || c.qp.Failed() {
			return 0, err
		}
	}
	c.in.skip(payload)
	if k.wantsAnswer() {
		c.link.tell(c, newsReady)
	}
	return len(segment), nil
}

// deliver offers the queue pair a segment whose headers match the sealed check.
//
// A small segment is verified and delivered as a private copy. A large one would be
// slow to copy twice, so the queue pair reads it in place, and its header must then
// still equal the copy that was verified.
func (c *conn) deliver(sealed, segment []byte) error {
	private := scratches.Get().(*scratch)
	defer scratches.Put(private)
	head := private[:ddp.UntaggedSize]
	if len(segment) <= len(private) {
		head = private[:copy(private[:], segment)]
		segment = head
	} else {
		copy(head, segment)
	}
	if check, ok := getWord(sealed); !ok || check != headerCheck(head) {
		return corrupt("segment header")
	}
	c.stalled = !c.qp.Deliver(segment)
	if !bytes.HasPrefix(segment, head) {
		return corrupt("segment header")
	}
	return nil
}

// pooled returns the segment that a kindPooled record refers to, or nil.
func (c *conn) pooled(payload []byte) []byte {
	if len(payload) != pooledSize {
		return nil
	}
	offset, offsetOK := getWord(payload[wordSize:])
	n, lengthOK := getWord(payload[2*wordSize:])
	if !offsetOK || !lengthOK || n > chunkSize || offset > poolSize-n {
		return nil
	}
	return c.link.header.pools[c.link.side.other()][offset:][:n:n]
}
