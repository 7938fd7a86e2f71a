package soft

import (
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
)

// Phase is a connection's place in a handshake of two steps.
//
//	initiator: Fresh -> AwaitingReply -> Open
//	responder: AwaitingRequest -> Requested -> Open
//
// In any phase, a closed queue pair means that the connection has ended.
type Phase uint8

// The phases.
const (
	Fresh Phase = iota
	AwaitingReply
	AwaitingRequest
	Requested
	Open
)

// Link is the wire under a [Conn]. Its methods are called with Conn.Mu held.
type Link interface {
	// Stream comes with the embedded Conn. Unlike the others, its methods take Conn.Mu.
	cm.Stream
	// SendRequest starts to send a request to Conn.Target.
	SendRequest(data []byte) error
	// SendAccept answers the request, and then calls [Conn.Opened].
	SendAccept(data []byte) error
	// SendReject answers the request. Shut follows.
	SendReject(data []byte) error
	// SendRefusal is SendReject for a request that no application has seen.
	SendRefusal() error
	// Posted follows a new transfer of that kind.
	Posted(cm.OpKind)
	// Shut tells the peer that the queue pair has closed. It may be called again.
	Shut()
	// Addrs returns the addresses, once there is a peer.
	Addrs() (local, remote net.Addr)
}

// Conn is the handshake and the queue pair of a [cm.ID]. A transport embeds it, and adds Bind, Poller,
// Flow, Destroy and the Link. The methods of cm.ID take Mu, and the others need it.
type Conn struct {
	Link Link

	Mu     Mutex
	QP     QP
	Phase  Phase
	Corked bool   // see Cork
	Target string // the initiator's
}

// Expect returns an error unless the connection is alive in phase p.
func (c *Conn) Expect(p Phase) error {
	if c.QP.Closed() {
		return c.QP.Err()
	}
	if c.Phase != p {
		return cmerr.ErrOutOfOrder
	}
	return nil
}

// step runs do if the connection is alive in phase p.
func (c *Conn) step(p Phase, do func() error) error {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if err := c.Expect(p); err != nil {
		return err
	}
	return do()
}

// Resolve leaves the address to the link, which may have to wait for the network.
func (c *Conn) Resolve(addr string) (done bool, err error) {
	return true, c.step(Fresh, func() error {
		c.Target = addr
		return nil
	})
}

// Connect implements [cm.ID].
func (c *Conn) Connect(p cm.Params) error {
	return c.step(Fresh, func() error {
		c.Phase = AwaitingReply
		return c.Link.SendRequest(p.PrivateData)
	})
}

// Establish is never asked for.
func (c *Conn) Establish() error { return cmerr.ErrOutOfOrder }

// Accept implements [cm.ID].
func (c *Conn) Accept(p cm.Params) error {
	return c.step(Requested, func() error { return c.Link.SendAccept(p.PrivateData) })
}

// Reject implements [cm.ID].
func (c *Conn) Reject(data []byte) error {
	return c.step(Requested, func() error {
		defer c.disconnect(nil)
		return c.Link.SendReject(data)
	})
}

// Refuse implements [cm.ID].
func (c *Conn) Refuse() error {
	return c.step(Requested, func() error {
		defer c.disconnect(nil)
		return c.Link.SendRefusal()
	})
}

// RecvFrom implements [cm.ID].
func (c *Conn) RecvFrom(pool cm.RecvPool, receiver cm.Receiver) error {
	return Attach(c, pool, receiver)
}

// Grant implements [cm.ID].
func (c *Conn) Grant(_ cm.Registration, b []byte, access cm.Access) (cm.Window, error) {
	return Grant(c, b, access), nil
}

// Post implements [cm.ID].
func (c *Conn) Post(op *cm.Op) error {
	kind := op.Kind // op is not this side's to read once it has completed
	c.Mu.Lock()
	err := c.QP.Post(op)
	if err == nil {
		c.Link.Posted(kind)
	}
	c.Mu.Unlock()
	return err
}

// WithQP implements [QPOwner].
func (c *Conn) WithQP(f func(*QP)) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	f(&c.QP)
	c.Link.Posted(cm.OpRecv)
}

// Disconnect implements [cm.ID].
func (c *Conn) Disconnect(cause error) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	c.DisconnectLocked(cause)
}

// DisconnectLocked is Disconnect for a holder of Mu.
func (c *Conn) DisconnectLocked(cause error) {
	if c.Expect(Requested) == nil {
		_ = c.Link.SendReject(nil) // the peer may have gone
	}
	c.disconnect(cause)
}

func (c *Conn) disconnect(cause error) {
	c.QP.Disconnect(cause)
	c.Link.Shut()
}

// Offer gives a request that has arrived to a listener's sink, which may be nil, and reports
// whether that has taken it. id embeds c.
func (c *Conn) Offer(sink cm.ListenSink, id cm.ID, data []byte) bool {
	if sink != nil {
		c.QP.Sink = sink.Request(id, c.event(cm.EventRequest, data))
	}
	if c.QP.Sink != nil {
		c.Phase = Requested
	}
	return c.QP.Sink != nil
}

// Opened ends the handshake, with the arguments of [QP.Start] and the responder's private data.
func (c *Conn) Opened(inbound, outbound int, data []byte) {
	c.Phase = Open
	c.QP.Start(inbound, outbound)
	c.QP.Sink.Event(c.event(cm.EventEstablished, data))
}

// End closes the queue pair because of the peer or the network.
func (c *Conn) End(cause error) {
	if c.Phase == AwaitingRequest {
		c.QP.Disconnect(nil) // nobody knows of the connection yet
	} else {
		c.QP.End(cause)
	}
}

func (c *Conn) event(kind cm.EventKind, data []byte) cm.Event {
	local, remote := c.Link.Addrs()
	return cm.Event{Kind: kind, Data: data, Local: local, Remote: remote}
}
