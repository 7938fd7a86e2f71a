package endpoint

import "github.com/wv/wv/irp"

// start issues a request that counts as pending until complete is called, which
// happens exactly once.
func (ep *Endpoint) start(packet *irp.Packet, c irp.Canceler) *irp.Request {
	ep.provider.ledger.Add("request", packet)
	return packet.Start(&ep.callbacks, c)
}

// complete needs ep.mu.
func (ep *Endpoint) complete(packet *irp.Packet, op string, err error) {
	ep.provider.ledger.Remove(packet)
	packet.Complete(0, ep.opError(op, err))
}

// completed returns a request that already has err as its result.
func (ep *Endpoint) completed(err error) *irp.Request {
	packet := new(irp.Packet)
	req := packet.Start(&ep.callbacks, nil)
	packet.Complete(0, err)
	return req
}
