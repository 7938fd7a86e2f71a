package iwarp

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/sock"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/stack"
)

// maxReadDepth is the most Reads that may be outstanding each way. It is siw's most too.
const maxReadDepth = 128

// SendRequest never asks for peer-to-peer mode: a connection may be freed at any moment,
// and closing before that mode's first message crashes Linux 6.1's siw.
func (c *conn) SendRequest(data []byte) error {
	c.frame = mpa.Frame{
		Revision: uint8(c.t.Revision),
		Enhanced: c.t.Revision == 2,
		CRC:      !c.t.NoCRC,
		Data:     data,
	}
	requestSignature.sign(&c.frame)
	c.releasePort()
	c.dialing = c.from != nil
	c.t.conns.Go(func() {
		stack.Grow()
		for again := true; again; {
			if dialed := c.dial(); !dialed {
				return
			}
			again = c.serve()
		}
	})
	return nil
}

// dial connects and sends the Request. It reports whether there is a socket to serve.
func (c *conn) dial() bool {
	var tcp stream
	err := c.t.withDescriptor(func() (err error) {
		tcp, err = c.openStream()
		return err
	})
	c.Mu.Lock()
	defer c.Mu.Unlock()
	c.tcp, c.dialing, c.graceful = tcp, false, true
	c.idle.Broadcast()
	if err == nil && !c.QP.Closed() {
		request := c.withPort(c.frame).Marshal()
		c.Mu.Unlock()
		_, err = tcp.Write(request) // on a direct stream, this is what waits for the connect
		c.Mu.Lock()
	}
	if errors.Is(err, sock.ErrReset) || errors.Is(err, sock.ErrBrokenPipe) {
		err = fmt.Errorf("%w: the peer closed before the request was sent", cm.ErrRefused)
	}
	if err != nil {
		c.abort(sock.Explain(err))
	}
	return tcp != nil
}

// onReply handles the responder's answer.
func (c *conn) onReply(reply *mpa.Frame) {
	switch {
	case reply.Rejected && string(reply.Data) == cmerr.RefusalData:
		c.abort(cmerr.ErrFull)
		return
	case reply.Rejected:
		c.abort(&cm.RejectError{Data: reply.Data})
		return
	case reply.Markers:
		c.end(fmt.Errorf("%w: the peer wants MPA markers, which are not supported", cm.ErrProtocol))
		return
	}
	c.crc, c.signed = c.frame.CRC || reply.CRC, replySignature.isOn(reply)
	c.unproxied = c.signed && reply.Reserved&portFlag != 0
	inbound, outbound := readDepths(reply)
	outbound = min(outbound, int(requestSignature.ord))
	if reply.Enhanced && reply.ORD != mpa.AnyDepth && int(reply.ORD) > inbound {
		c.Phase = soft.Open // so that the Terminate goes out
		c.QP.Fail(soft.ReadDepthTooLow)
		return
	}
	if !c.signed {
		c.startAborting()
	}
	c.establish(inbound, outbound, reply.Data)
}

// readDepths returns how many Reads this side serves, and issues, at once, given the
// peer's frame. Without negotiation it serves the most, and issues one.
func readDepths(peer *mpa.Frame) (inbound, outbound int) {
	if !peer.Enhanced {
		return maxReadDepth, 1
	}
	inbound = 16 // kept a power of two, to which siw rounds its own depth up
	for inbound < min(int(peer.ORD), maxReadDepth) {
		inbound *= 2
	}
	return inbound, min(maxReadDepth, int(peer.IRD))
}

func (c *conn) establish(inbound, outbound int, data []byte) {
	c.since = time.Now()
	c.frame.Data, c.cancelDial, c.fellBack = nil, nil, false
	c.QP.Account = c.t.accounts.of(c.tcp.RemoteAddr())
	c.in.account = c.QP.Account
	if c.signed {
		c.QP.Peer = soft.Marking
	}
	if c.frame.Reply || c.signed {
		c.tickBy(c.since.Add(grace))
	} else {
		c.tickBy(c.since.Add(firstMarkTime))
	}
	c.Opened(inbound, outbound, data)
}

// mayFallBack reports whether a failed read may mean that the peer takes only revision 1 from this
// side. A stack that knows no other closes without a word (RFC 6581 section 10), and Intel's irdma
// resets a Request of revision 2 that does not ask for peer-to-peer mode.
func (c *conn) mayFallBack(err error) bool {
	closed := errors.Is(err, io.EOF) || errors.Is(err, sock.ErrReset)
	return closed && c.Phase == soft.AwaitingReply && c.frame.Revision == 2 && len(c.in.data) == 0 && !c.QP.Closed()
}

// fallBack prepares to dial again with revision 1.
func (c *conn) fallBack() {
	c.frame.Revision, c.frame.Enhanced, c.fellBack = 1, false, true
	requestSignature.sign(&c.frame)
	_ = c.tcp.Close()
	c.tcp, c.dialing = nil, c.from != nil
}
