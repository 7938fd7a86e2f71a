package rdmanet

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"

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
	// MaxWindow bounds the buffers into which a connection receives on a device, and so the bytes
	// on their way to it. They start at 3 KiB, grow while they hold the stream back, and shrink when
	// it is idle. The default is 4 MiB, and the least is 64 KiB. iwarp and links need no such buffers.
	MaxWindow int
}

// Dial connects to the listener at host:port with a zero [Dialer].
func Dial(ctx context.Context, p *endpoint.Provider, addr string) (net.Conn, error) {
	return new(Dialer).Dial(ctx, p, addr)
}

// Dial connects to the listener at host:port, and returns a [*Conn]. ctx bounds only
// the handshake. Besides the errors of [endpoint.Endpoint.Connect], it fails with
// [ErrIncompatible]. [cm.ErrRefused] also matches [syscall.ECONNREFUSED]. A [*cm.RejectError] holds
// exactly the reply of the listener's check.
func (d *Dialer) Dial(ctx context.Context, p *endpoint.Provider, addr string) (net.Conn, error) {
	c, err := d.dial(ctx, p, addr, true)
	if errors.Is(err, errNeedsCredits) {
		c, err = d.dial(ctx, p, addr, false)
	}
	if errors.Is(err, cm.ErrRefused) {
		err = alsoMatching(err, syscall.ECONNREFUSED)
	}
	if err != nil {
		network := p.Limits().Network
		return nil, &net.OpError{Op: "dial", Net: network, Addr: target{network, addr}, Err: err}
	}
	return c, nil
}

func (d *Dialer) dial(ctx context.Context, p *endpoint.Provider, addr string, tryBare bool) (*Conn, error) {
	window, err := checkSettings(p, d.MaxWindow)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	ep, err := p.NewEndpoint()
	if err != nil {
		return nil, cause(err)
	}
	c := newConn(p, ep)
	if tryBare {
		c.useBare(window)
	}
	if c.protocol == nil {
		c.useCredits(p, window)
	}
	if err := d.handshake(ctx, c, addr, p.Limits().ConnectData); err != nil {
		c.release()
		return nil, err
	}
	return c, nil
}

func (d *Dialer) handshake(ctx context.Context, c *Conn, addr string, limit int) error {
	h := hello{helloRequest, d.PrivateData}
	if _, ok := c.protocol.(*bare); ok {
		h.kind = helloBare
	}
	request, err := h.marshal(limit)
	if err = cmp.Or(err, c.inbox.Err()); err != nil {
		return err
	}
	err = c.ep.Connect(addr, params(request)).Wait(ctx)
	if reject, ok := errors.AsType[*cm.RejectError](err); ok {
		return explainReject(reject)
	}
	if err != nil {
		return cause(err)
	}
	if h, err = expectHello(c.ep.PrivateData(), helloAccept); err != nil {
		return err
	}
	c.peerData = h.data
	if d.Check == nil {
		return nil
	}
	return d.Check(c.peerData)
}

var errNeedsCredits = fmt.Errorf("%w: it asks for credits", ErrIncompatible)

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
	case h.kind == helloCredits:
		return errNeedsCredits
	case h.kind == helloFail:
		return fmt.Errorf("%w: the listener has failed: %+.200q", cm.ErrDisconnected, h.data)
	}
	return errNotRdmanet
}

// target is an address as the caller gave it.
type target struct{ network, addr string }

func (t target) Network() string { return t.network }
func (t target) String() string  { return t.addr }
