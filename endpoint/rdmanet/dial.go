package rdmanet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// Dialer holds the options of outgoing connections. The zero value is ready for use.
type Dialer struct {
	// PrivateData goes to the listener's [ListenConfig.Check]. 48 bytes fit on every
	// transport; the most is 8 less than [cm.Limits.ConnectData].
	PrivateData []byte
	// Check, if set, gets the listener's reply. An error fails Dial and ends the
	// connection, which the listener may have accepted already.
	Check func(reply []byte) error
}

// Dial connects to the listener at host:port with a zero [Dialer].
func Dial(ctx context.Context, p *endpoint.Provider, addr string) (net.Conn, error) {
	return new(Dialer).Dial(ctx, p, addr)
}

// Dial connects to the listener at host:port, and returns a [*Conn]. ctx bounds only
// the handshake. Besides the errors of [endpoint.Endpoint.Connect], it fails with
// [ErrIncompatible]. A [*cm.RejectError] holds exactly the reply of the listener's check.
func (d *Dialer) Dial(ctx context.Context, p *endpoint.Provider, addr string) (net.Conn, error) {
	c, err := d.dial(ctx, p, addr)
	if err != nil {
		network := p.Limits().Network
		return nil, &net.OpError{Op: "dial", Net: network, Addr: target{network, addr}, Err: err}
	}
	return c, nil
}

func (d *Dialer) dial(ctx context.Context, p *endpoint.Provider, addr string) (*Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	request, err := hello{helloRequest, d.PrivateData}.marshal(p.Limits().ConnectData)
	if err != nil {
		return nil, err
	}
	ep, err := p.NewEndpoint()
	if err != nil {
		return nil, cause(err)
	}
	c, err := newConn(p, ep)
	if err != nil {
		ep.Free()
		return nil, cause(err)
	}
	if err := d.handshake(ctx, c, addr, request); err != nil {
		_ = c.release() // err matters more
		return nil, err
	}
	return c, nil
}

func (d *Dialer) handshake(ctx context.Context, c *Conn, addr string, request []byte) error {
	err := c.ep.Connect(addr, params(request)).Wait(ctx)
	if reject, ok := errors.AsType[*cm.RejectError](err); ok {
		return explainReject(reject)
	}
	if err != nil {
		return cause(err)
	}
	if c.peerData, err = expectHello(c.ep.PrivateData(), helloAccept); err != nil || d.Check == nil {
		return err
	}
	return d.Check(c.peerData)
}

func explainReject(reject *cm.RejectError) error {
	h, err := parseHello(reject.Data)
	switch {
	case len(bytes.Trim(reject.Data, "\x00")) == 0:
		return fmt.Errorf("%w, which is closing or does not speak rdmanet", &cm.RejectError{})
	case errors.Is(err, errNotRdmanet):
		return fmt.Errorf("%w: %w", err, reject)
	case err != nil:
		return err
	case h.kind == helloReject:
		return &cm.RejectError{Data: h.data}
	case h.kind == helloRefuse:
		return fmt.Errorf("%w: %+.200q", cm.ErrRefused, h.data)
	case h.kind == helloFail:
		return fmt.Errorf("%w: the listener failed after its check had seen the request: %+.200q", cm.ErrDisconnected, h.data)
	}
	return errNotRdmanet
}

// target is an address as the caller gave it.
type target struct{ network, addr string }

func (t target) Network() string { return t.network }
func (t target) String() string  { return t.addr }
