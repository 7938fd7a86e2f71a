package endpoint

import (
	"context"
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
	"github.com/wv/wv/internal/hostport"
	"github.com/wv/wv/irp"
)

// Dial makes an endpoint, connects it and waits. On failure it frees the endpoint.
func (p *Provider) Dial(ctx context.Context, addr string, params cm.Params) (*Endpoint, error) {
	if err := ctx.Err(); err != nil {
		return nil, p.opError(opConnect, typedAddr(addr), err)
	}
	ep, err := p.newOutgoing()
	if err != nil {
		return nil, p.opError(opConnect, typedAddr(addr), err)
	}
	if err := ep.Connect(addr, params).Wait(ctx); err != nil {
		ep.Free()
		return nil, err
	}
	return ep, nil
}

// Connect starts to connect an idle endpoint to host:port. The private data is
// copied. The request fails with [cm.ErrRefused] if no application saw it, with a
// [*cm.RejectError] if one declined, and with [context.DeadlineExceeded] after
// [Config.ConnectTimeout]. Cancelling it ends the handshake.
func (ep *Endpoint) Connect(addr string, params cm.Params) *irp.Request {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if err := ep.checkConnect(addr, &params); err != nil {
		return ep.completed(ep.provider.opError(opConnect, typedAddr(addr), err))
	}
	ep.peer.target = addr
	ep.move(onConnect)
	req := ep.startHandshake(opConnect, params)
	if admitted := ep.provider.handshakes.join(ep.handshake, addr); admitted {
		ep.submit()
	}
	return req
}

func (ep *Endpoint) checkConnect(addr string, params *cm.Params) error {
	if ep.state != Idle {
		return ep.refusal()
	}
	if ep.preparing {
		return errPreparing
	}
	_, port, err := hostport.Split(addr)
	if err != nil {
		return err
	}
	if port == 0 {
		return &net.AddrError{Err: "cannot connect to port 0", Addr: addr}
	}
	return copyPrivateData(&params.PrivateData, ep.provider.limits.ConnectData)
}

// Accept starts to answer an endpoint from [Listener.GetRequest]. The private data
// is copied. Cancelling the request ends the connection.
func (ep *Endpoint) Accept(params cm.Params) *irp.Request {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if err := ep.answer(onAccept, &params.PrivateData, ep.provider.limits.AcceptData); err != nil {
		return ep.completed(ep.opError(opAccept, err))
	}
	req := ep.startHandshake(opAccept, params)
	ep.provider.handshakes.watch(ep.handshake)
	ep.submit()
	return req
}

// Reject declines an endpoint from [Listener.GetRequest]. The peer gets a
// [*cm.RejectError] with a copy of data. The endpoint still needs Free, which by
// itself rejects with no data.
func (ep *Endpoint) Reject(data []byte) error {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	err := ep.answer(onReject, &data, ep.provider.limits.RejectData)
	if err == nil {
		ep.provider.totals.add(func(t *Totals) { t.Rejects++ })
		err = ep.decline(func() error { return ep.id.Reject(data) })
	}
	return ep.opError("reject", err)
}

// Refuse is like Reject for a request on which the server has not acted, as when it sheds load. The
// peer gets [cm.ErrRefused], and so knows that it is safe to try again.
func (ep *Endpoint) Refuse() error {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	err := ep.answer(onReject, new([]byte), 0)
	if err == nil {
		err = ep.decline(ep.id.Refuse)
	}
	return ep.opError("refuse", err)
}

// decline gives the answer after the move to Disconnecting. It needs ep.mu, and releases it meanwhile.
func (ep *Endpoint) decline(answer func() error) error {
	ep.enter()
	err := answer()
	if err != nil {
		err = disconnected(err)
	}
	ep.id.Disconnect(nil)
	ep.leave()
	ep.ended(nil, 0)
	return err
}

// answer moves a Requested endpoint on, or says why it cannot.
func (ep *Endpoint) answer(in input, data *[]byte, limit int) error {
	if ep.state != Requested {
		return ep.refusal()
	}
	if ep.preparing {
		return errPreparing
	}
	if err := copyPrivateData(data, limit); err != nil {
		return err
	}
	ep.move(in)
	return nil
}

// copyPrivateData checks the caller's bytes, and replaces them by a copy.
func copyPrivateData(data *[]byte, limit int) (err error) {
	if len(*data) > limit {
		return fmt.Errorf("%w: private data is %d bytes, and the transport carries at most %d", cm.ErrLimit, len(*data), limit)
	}
	*data, err = guard.Clone(*data)
	return err
}
