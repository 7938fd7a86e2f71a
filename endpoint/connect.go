package endpoint

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
	"github.com/wv/wv/internal/hostport"
	"github.com/wv/wv/irp"
)

// handshake is an endpoint's one Connect or Accept request.
type handshake struct {
	packet irp.Packet
	op     string // "connect" or "accept"
	params cm.Params
}

// failure returns the request's result for the transport's err. An Accept fails
// because its client has gone, however the transport words that. h may be nil.
func (h *handshake) failure(err error) error {
	if err == nil || h != nil && h.op == "accept" {
		return disconnected(err)
	}
	return err
}

// answered reports whether a Connect's result came from its destination.
func answered(err error) bool {
	return err == nil || isReject(err) || errors.Is(err, cm.ErrRefused)
}

// Dial makes an endpoint, connects it and waits. On failure it frees the endpoint.
func (p *Provider) Dial(ctx context.Context, addr string, params cm.Params) (*Endpoint, error) {
	if err := ctx.Err(); err != nil {
		return nil, p.opError("connect", typedAddr(addr), err)
	}
	ep, err := p.newOutgoing()
	if err != nil {
		return nil, p.opError("connect", typedAddr(addr), err)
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
	if err := ep.checkConnect(addr, &params); err != nil {
		ep.mu.Unlock()
		return ep.completed(ep.provider.opError("connect", typedAddr(addr), err))
	}
	ep.target = addr
	ep.move(onConnect)
	req := ep.startHandshake("connect", params)
	now := ep.provider.handshakes.join(ep, addr)
	ep.mu.Unlock()
	if now {
		ep.submit()
	}
	return req
}

func (ep *Endpoint) checkConnect(addr string, params *cm.Params) error {
	if ep.state != Idle {
		return ep.refusal()
	}
	if ep.binding {
		return fmt.Errorf("%w: a Bind or RecvFrom is under way", ErrState)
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
	if err := ep.answer(onAccept, &params.PrivateData, ep.provider.limits.AcceptData); err != nil {
		defer ep.mu.Unlock()
		return ep.completed(ep.opError("accept", err))
	}
	req := ep.startHandshake("accept", params)
	ep.provider.handshakes.watch(ep)
	ep.mu.Unlock()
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
	if ep.binding {
		return fmt.Errorf("%w: a RecvFrom is under way", ErrState)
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

func (ep *Endpoint) startHandshake(op string, params cm.Params) *irp.Request {
	ep.delivery.allowDiscard = params.AllowDiscard
	ep.handshake = &handshake{op: op, params: params}
	return ep.start(&ep.handshake.packet, (*handshakeCanceler)(ep))
}

// submit is all that sync mode changes. If the work is refused, Free has begun, and
// completes the request.
func (ep *Endpoint) submit() {
	if ep.provider.config.Sync {
		ep.work.Run(&ep.step)
	} else {
		ep.work.Insert(&ep.step)
	}
}

// runStep is the endpoint's work: the device call that its state asks for.
func (ep *Endpoint) runStep() {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	for again := true; again && ep.stepped != ep.state; {
		ep.stepped, ep.stepping = ep.state, true
		state, target, params := ep.state, ep.target, cm.Params{}
		if ep.handshake != nil {
			params = ep.handshake.params
		}
		ep.mu.Unlock()

		// Free may begin at this moment. Its flush is what keeps the id alive.
		resolved, err := deviceCall(ep.id, state, target, params)

		ep.mu.Lock()
		ep.stepping = false
		if err != nil {
			ep.abortHandshake(ep.handshake.failure(err), disconnected(err))
		}
		again = resolved && ep.move(onResolved)
	}
}

func deviceCall(id cm.ID, state State, target string, params cm.Params) (resolved bool, err error) {
	switch state {
	case resolving:
		return id.Resolve(target)
	case Connecting:
		return false, id.Connect(params)
	case establishing:
		return false, id.Establish()
	case Accepting:
		return false, id.Accept(params)
	default:
		return false, nil
	}
}

// finishHandshake completes the Connect or Accept, if one is pending, and gives up
// its turn. It needs ep.mu.
func (ep *Endpoint) finishHandshake(err error) {
	h := ep.handshake
	if h == nil {
		return
	}
	ep.provider.handshakes.leave(ep, err)
	if err != nil {
		ep.broke(err)
	}
	ep.complete(&h.packet, h.op, 0, err)
	ep.handshake, h.params = nil, cm.Params{}
}

// abortHandshake fails a pending Connect or Accept with err, and ends the
// connection for the given cause. It needs ep.mu, and releases it meanwhile.
func (ep *Endpoint) abortHandshake(err, cause error) {
	if ep.handshake != nil && !ep.hangUp(onAbort, cause, err) {
		ep.finishHandshake(err) // Free has begun, and may be waiting for a device call
	}
}

type handshakeCanceler Endpoint

func (c *handshakeCanceler) Cancel(err error) {
	ep := (*Endpoint)(c)
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.abortHandshake(err, errCancelled)
}

// timeOut runs when a handshake's ConnectTimeout has passed.
func (ep *Endpoint) timeOut() {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	err := timeoutError(ep.provider.config.ConnectTimeout)
	ep.abortHandshake(err, disconnected(err))
}
