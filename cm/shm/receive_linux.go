package shm

import (
	"bytes"

	"github.com/wv/wv/cm/internal/soft"
)

const (
	// maxInFlight is the most bytes of runs that a sender can have in a lane.
	maxInFlight = maxLoans*chunkSize + ringSize
	// maxEarly is how many bytes of messages a sender can count on being taken without a receive.
	maxEarly = 1280 << 10
)

// receive handles the records that are there now, and reports whether it took anything. If it
// is patient, it stops at a message that has no receive yet, which spares that a copy.
func (c *conn) receive(patient bool) (took bool) {
	c.stalled = false
	if c.QP.Closed() {
		return false
	}
	consumed, taken := c.in.consumed, c.in.taken
	c.touch(func() {
		if err := c.receiveRecords(patient); err != nil {
			c.fail(err)
		}
	})
	return c.in.consumed != consumed || c.in.taken != taken
}

func (c *conn) receiveRecords(patient bool) error {
	if err := c.in.refresh(); err != nil {
		return err
	}
	c.tellFull()
	for budget := maxInFlight; c.in.left > 0 && !c.QP.Closed() && !c.stalled; {
		k, payload, err := c.in.peek()
		if err != nil {
			return err
		}
		if c.Phase != soft.Open {
			copied := bytes.Clone(payload)
			c.in.skip(payload) // first, so that the client never repeats a request that was seen
			c.onHandshake(k, copied)
			continue
		}
		run, err := c.runOf(k, payload)
		if err != nil {
			return err
		}
		budget -= len(run)
		if budget < 0 {
			return corrupt("segment length")
		}
		if err := c.deliverRun(run, patient); err != nil || c.stalled || c.QP.Failed() {
			return err
		}
		c.tellFull() // before the sender sees the room
		c.in.skip(payload)
		if k.wantsAnswer() {
			c.ringDoorbell()
		}
	}
	return nil
}

// tellFull pushes back on this connection's sender alone, or lets it go on.
func (c *conn) tellFull() {
	switch full := c.QP.Full(); {
	case full && !c.full:
		c.full = true
		c.in.lane.full.Store(1)
	case c.full && c.QP.HalfEmpty():
		c.full = false
		c.in.lane.full.Store(0)
		c.ringDoorbell()
	}
}

// runOf returns the run that a record has, or refers to.
func (c *conn) runOf(k kind, payload []byte) ([]byte, error) {
	switch {
	case k == kindAsk:
		return nil, nil
	case k == kindInline:
		return payload, nil
	case k != kindPooled || len(payload) != pooledSize:
		return nil, corrupt("record kind")
	}
	offset, offsetOK := getWord(payload)
	n, lengthOK := getWord(payload[wordSize:])
	if !offsetOK || !lengthOK || n > chunkSize || offset > poolSize-n {
		return nil, corrupt("segment length")
	}
	return c.link.header.pools[c.link.side.other()][offset:][:n:n], nil
}

func (c *conn) deliverRun(run []byte, patient bool) error {
	var s soft.Segment
	for c.in.taken < len(run) && !c.QP.Closed() {
		next, err := getSegment(&s, run, c.in.taken)
		if err != nil {
			return err
		}
		c.stalled = patient && s.Kind == soft.Send && !c.QP.FindReceive(s.Last)
		if !c.stalled {
			c.stalled = !c.QP.Deliver(&s)
		}
		if c.stalled {
			break
		}
		c.in.taken = next
	}
	return nil
}

// drain takes in all that a peer has left behind, whether or not receives are posted.
func (c *conn) drain() {
	if !c.QP.Closed() {
		c.QP.LiftEarlyLimit()
		c.receive(false)
	}
	if c.QP.Closed() && c.QP.Unsettled() && !c.link.isCorrupt() {
		c.touch(c.findLastSegments)
	}
}

// findLastSegments gives a closed queue pair the peer's marks and Terminate. It consumes
// nothing, and leaves the pool alone, whose chunks the peer may have taken back.
func (c *conn) findLastSegments() {
	in := c.in
	for err := in.refresh(); err == nil && in.left > 0; {
		var k kind
		var payload []byte
		k, payload, err = in.peek()
		if err == nil && k == kindInline {
			var s soft.Segment
			_, err = getSegment(&s, payload, 0)
			if err == nil {
				c.QP.Deliver(&s)
			}
		}
		in.pass(payload)
	}
}
