package endpoint

import (
	"github.com/wv/wv/internal/poll"
	"github.com/wv/wv/internal/stream"
)

// Carrier is for package rdmanet alone. It returns nil if the transport does not carry streams by
// itself, and a nil source if it cannot be polled.
func (ep *Endpoint) Carrier() (stream.Carrier, *poll.Source) {
	if _, ok := ep.id.(stream.Carrier); !ok {
		return nil, nil
	}
	return (*carrier)(ep), ep.pollSource()
}

// carrier passes the calls of [stream.Carrier] to the endpoint's id, inside the gate.
type carrier Endpoint

// Attach also has the handshake's steps run in their caller, who is about to wait for them. A
// carrier has no slow ones.
func (c *carrier) Attach(in *stream.Inbox) {
	c.inbox.Store(in)
	c.do(func(id stream.Carrier) { id.Attach(in) })
}

func (c *carrier) Cork()   { c.do(stream.Carrier.Cork) }
func (c *carrier) Resume() { c.do(stream.Carrier.Resume) }

// Recall waits for a Free that has begun, which gives the buffers back too.
func (c *carrier) Recall() {
	if open := c.do(stream.Carrier.Recall); !open {
		(*Endpoint)(c).free()
	}
}

func (c *carrier) do(call func(stream.Carrier)) (open bool) {
	if open = c.gate.Enter(); open {
		defer c.gate.Leave()
		call(c.id.(stream.Carrier))
	}
	return open
}
