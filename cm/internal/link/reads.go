package link

// The side that serves a Read or an atomic keeps the request until it has put the response, which may be for
// ever if the peer takes nothing in. So a link bounds them too, and not only each connection. A connection
// may always have one. It therefore waits only for a response of its own, and never for another connection's.
//
// The requester counts a request for longer than the responder does, so it is never wrongly blamed.
const (
	// readDepth is how many a connection may have outstanding each way.
	readDepth = 128
	// linkReadDepth is from how many on a link each connection may have only one.
	linkReadDepth = 4096
)

// connReads and linkReads count the outstanding requests of one direction.
type (
	connReads uint8
	linkReads int
)

// allow reports whether the link lets a connection that has so many make a further request.
func (l linkReads) allow(c connReads) bool { return c == 0 || l < linkReadDepth }

func (l *linkReads) request(c *connReads) {
	*l++
	*c++
}

// answer follows each frame of a response. The queue pair deals with one that nobody has asked for.
func (l *linkReads) answer(c *connReads, f *frame) {
	if f.Last && *c > 0 {
		*l--
		*c--
	}
}

// drop follows the end of a connection.
func (l *linkReads) drop(c *connReads) {
	*l -= linkReads(*c)
	*c = 0
}

// admitRead counts a request of the peer's.
func (c *conn) admitRead() error {
	if c.QP.Closed() {
		return nil
	}
	if !c.link.peerReads.allow(c.peerReads) {
		return BadInput("Read, beyond what a link may have outstanding")
	}
	c.link.peerReads.request(&c.peerReads)
	return nil
}
