package iwarp

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/ddp"
)

// onRequest offers the connection to the listener's sink.
func (c *conn) onRequest(request *mpa.Frame) {
	c.frame = *request
	c.frame.Data = nil
	if request.Markers {
		_ = c.reject(nil) // the peer may have gone
		return
	}
	c.qp.Sink = c.listener.offer(c, c.event(cm.EventRequest, request.Data))
	if c.qp.Sink == nil {
		_, _, _ = c.reply(true, []byte(cmerr.FullData)) // the peer may have gone
		c.stopAborting()                                // a listener that is full does not linger
		c.end(nil)
		return
	}
	c.phase, c.listener = requested, nil
}

// reply turns the Request in c.frame into its Reply (RFC 6581 section 9), and sends that.
func (c *conn) reply(rejected bool, data []byte) (inbound, outbound int, err error) {
	request := c.frame
	inbound, outbound = readDepths(&request)
	c.crc = request.CRC || !c.t.NoCRC
	c.frame = mpa.Frame{
		Reply:      true,
		Revision:   request.Revision,
		CRC:        c.crc,
		Rejected:   rejected,
		Enhanced:   request.Enhanced,
		IRD:        uint16(inbound),
		ORD:        uint16(outbound),
		PeerToPeer: request.PeerToPeer,
		Data:       data,
	}
	if request.ORD == mpa.AnyDepth {
		c.frame.IRD = mpa.AnyDepth
	}
	if request.IRD == mpa.AnyDepth {
		c.frame.ORD = mpa.AnyDepth
	}
	switch {
	case request.RTRRead && !request.RTRWrite:
		c.frame.RTRRead = true
	case request.RTRSend && !request.RTRWrite:
		c.frame.RTRSend = true
	default:
		c.frame.RTRWrite = request.PeerToPeer
	}
	_, err = c.tcp.Write(c.frame.Marshal()) // does not block: the socket's buffer is empty
	return inbound, outbound, explain(err)
}

func (c *conn) Accept(p cm.Params) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.expect(requested); err != nil {
		return err
	}
	inbound, outbound, err := c.reply(false, p.PrivateData)
	if err != nil {
		c.phase, c.ending.dead = open, true // it has had its answer
		return err
	}
	c.holding = true
	c.establish(inbound, outbound, nil)
	return nil
}

func (c *conn) Reject(data []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.expect(requested); err != nil {
		return err
	}
	defer c.shut()
	return c.reject(data)
}

func (c *conn) reject(data []byte) error {
	_, _, err := c.reply(true, data)
	c.ending.owes = true
	c.qp.Disconnect()
	return err
}

// isRTRSend reports whether a first segment is only the empty Send that a peer-to-peer
// initiator agreed to start with. An empty Write or Read needs no such care, as the
// application does not see those.
func (c *conn) isRTRSend(segment []byte) bool {
	h, payload, fault := ddp.Parse(segment)
	return c.frame.RTRSend && fault == ddp.OK && h == ddp.Header{Op: ddp.OpSend, Last: true, MSN: 1} && len(payload) == 0
}
