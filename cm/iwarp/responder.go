package iwarp

import (
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/sock"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/internal/cmerr"
)

var errMarkers = fmt.Errorf("%w: the client needs MPA markers, which wv does not send", cm.ErrProtocol)

// onRequest offers the connection to the listener's sink.
func (c *conn) onRequest(request *mpa.Frame) {
	c.takePort(request)
	c.frame = *request
	c.frame.Data = nil
	if request.Markers {
		c.listener.drop(c, errMarkers)
		_ = c.SendReject(nil) // the peer may have gone
		c.end(nil)
		return
	}
	if taken := c.listener.offer(c, request.Data); !taken {
		_, _, _ = c.reply(true, []byte(cmerr.RefusalData)) // the peer may have gone
		c.stopAborting()                                   // a listener that is full does not linger
		c.end(nil)
		return
	}
	c.listener = nil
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
	c.signed = requestSignature.isOn(&request)
	if c.signed {
		replySignature.sign(&c.frame)
		outbound = min(outbound, int(replySignature.ord))
	}
	if c.unproxied {
		c.frame.Reserved |= portFlag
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
	return inbound, outbound, sock.Explain(err)
}

// SendAccept implements [soft.Link].
func (c *conn) SendAccept(data []byte) error {
	inbound, outbound, err := c.reply(false, data)
	if err != nil {
		c.Phase, c.ending.dead = soft.Open, true // it has had its answer
		return err
	}
	c.holding = !c.signed && !c.QP.Streams() || c.frame.PeerToPeer
	c.establish(inbound, outbound, nil)
	return nil
}

// SendReject implements [soft.Link].
func (c *conn) SendReject(data []byte) error {
	_, _, err := c.reply(true, data)
	c.ending.owes = true
	return err
}

// SendRefusal implements [soft.Link].
func (c *conn) SendRefusal() error { return c.SendReject([]byte(cmerr.RefusalData)) }

// isRTRSend reports whether a first segment is only the empty Send that a peer-to-peer
// initiator agreed to start with. An empty Write or Read needs no such care, as the
// application does not see those.
func (c *conn) isRTRSend(s *soft.Segment) bool {
	return c.frame.RTRSend && s.Kind == soft.Send && s.Last && s.Offset == 0 && !s.Immediate && !s.Invalidates && len(s.Payload) == 0
}
