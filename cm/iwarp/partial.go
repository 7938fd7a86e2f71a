package iwarp

import (
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/internal/guard"
)

// minDirect is the payload from which a copy costs more than another system call.
const minDirect = 32 << 10

// partial is an FPDU whose payload goes to a receive or Read as it arrives, so that it can be
// read straight there. The transfer completes only once the CRC is right. A Write is never
// placed so, since it would change a region before its address is known to be intact.
type partial struct {
	segment soft.Segment // its offset is that of the next byte
	left    int          // of the payload
	trailer int          // its length, or 0 if no FPDU is under way
	sum     mpa.Sum
}

func (p *partial) active() bool { return p != nil && p.trailer > 0 }

// beginPartial looks at the start of an FPDU, and returns how many bytes it has consumed.
func (c *conn) beginPartial() int {
	data := c.in.data
	if !c.heard || c.QP.Closed() || len(data) < headSize {
		return 0
	}
	size, trailer := mpa.Sizes(data)
	var s soft.Segment
	if size < minDirect || c.in.stream.Decode(&s, data[mpa.LengthSize:headSize]) != soft.OK {
		return 0
	}
	if s.Kind == soft.Send {
		c.QP.FindReceive(false)
	}
	head := ddp.HeadSize(s.Kind)
	if c.QP.Target(&s, size-head) == nil {
		return 0
	}
	if c.partial == nil {
		c.partial = new(partial)
	}
	s.Payload = nil
	*c.partial = partial{segment: s, left: size - head, trailer: trailer}
	c.partial.sum.Add(data[:mpa.LengthSize+head])
	return mpa.LengthSize + head
}

// target returns where the next bytes from the socket belong, if that is a transfer's buffer.
func (c *conn) target() []byte {
	if p := c.partial; p.active() && p.left > 0 && len(c.in.data) == 0 {
		return c.QP.Target(&p.segment, p.left)
	}
	return nil
}

func (c *conn) consumePartial() int {
	p, data := c.partial, c.in.data
	if p.left > 0 {
		n := min(p.left, len(data))
		c.deliverPart(data[:n])
		return n
	}
	n := p.trailer
	if len(data) < n {
		return 0
	}
	p.trailer = 0
	if c.crc && !p.sum.Matches(data[:n]) {
		c.failCRC()
		return n
	}
	c.QP.Deliver(&p.segment)
	c.in.took(&p.segment, minDirect)
	return n
}

func (c *conn) deliverPart(payload []byte) {
	p := c.partial
	if c.crc {
		if err := guard.Do(func() { p.sum.Add(payload) }); err != nil {
			c.QP.Fail(soft.BadMemory)
		}
	}
	part := p.segment
	part.Last, part.Payload = false, payload
	c.QP.Deliver(&part)
	p.segment.Offset += uint64(len(payload))
	p.left -= len(payload)
}
