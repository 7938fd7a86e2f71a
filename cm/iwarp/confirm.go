package iwarp

import (
	"encoding/binary"
	"net"
	"slices"
	"time"

	"github.com/wv/wv/cm/iwarp/internal/mpa"
)

// A peer that has received everything and then exits has lost nothing, and the sender should know
// that. An answer confirms its request. This file is for what gets no answer.
//
// A receiver of messages sends a status mark once its input has been quiet for a while.
//
// A receiver of a stream must not: see stream.go. No length of silence shows that the sender's kernel
// has nothing left, since the path may be down. But a process that exits with input unread
// leaves a reset. So its FIN shows that it had read all that TCP has acknowledged, provided that no proxy is
// in between. The handshake finds that out: the Request tells the client's port, and the Reply
// says whether the server sees the same one. A proxy connects from a port of its own.

const (
	quietTime = 200 * time.Millisecond

	// portFlag is a reserved bit of an enhanced frame. In a Request it says that the private data ends
	// with the port, and in a Reply that the port was right.
	portFlag = 0x04
	portSize = 2
	// maxDataWithPort leaves room for the port within the 251 bytes that siw takes.
	maxDataWithPort = 251 - portSize
)

// confirmLater follows whatever may have added to what this side has received.
func (c *conn) confirmLater() {
	if c.QP.Untold() && !c.QP.Streams() {
		c.clock.confirmAt = time.Now().Add(quietTime)
		c.tickBy(c.clock.confirmAt)
	}
}

// confirmIfQuiet is a timed duty. Input that is still waiting will set the time again.
func (c *conn) confirmIfQuiet(now time.Time) {
	if now.Before(c.clock.confirmAt) {
		c.tickBy(c.clock.confirmAt)
		return
	}
	c.clock.confirmAt = time.Time{}
	if c.QP.Untold() && len(c.in.data) == 0 && unreadBytes(c.tcp) == 0 {
		c.QP.QueueStatus()
	}
}

// withPort returns the Request to send.
func (c *conn) withPort(request mpa.Frame) *mpa.Frame {
	if c.QP.Streams() && request.Enhanced && len(request.Data) <= maxDataWithPort {
		request.Reserved |= portFlag
		request.Data = binary.BigEndian.AppendUint16(slices.Clip(request.Data), portOf(c.tcp.LocalAddr()))
	}
	return &request
}

// takePort removes the port from a Request that has one, and compares it.
func (c *conn) takePort(request *mpa.Frame) {
	if at := len(request.Data) - portSize; at >= 0 && request.Reserved&portFlag != 0 && requestSignature.isOn(request) {
		c.unproxied = binary.BigEndian.Uint16(request.Data[at:]) == portOf(c.tcp.RemoteAddr())
		request.Data = request.Data[:at]
	}
}

func portOf(a net.Addr) uint16 {
	address, _ := a.(*net.TCPAddr)
	return address.AddrPort().Port()
}

// finConfirms reports whether the peer's FIN without an end mark confirms what TCP has acknowledged.
func (c *conn) finConfirms() bool { return c.unproxied && c.QP.Streams() }
