package auto

import (
	"context"
	"crypto/tls"
	"errors"
	"net/netip"

	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/internal/hostport"
)

// These are a client's handshakes. Each does nothing without TLS.

// secureFirst is for a new link to addr, and returns the name that the server has proved.
func (c *carrier) secureFirst(ctx context.Context, o *opening, addr string) (serverName string, err error) {
	if c.TLS == nil {
		return "", nil
	}
	config := c.firstConfig(c.TLS)
	if config.ServerName == "" {
		config.ServerName = dialledName(addr)
	}
	return config.ServerName, o.secure(ctx, config)
}

// dialledName takes an address that names no host, as that of a listener on every address does, for this host's.
func dialledName(addr string) string {
	host, _, _ := hostport.Split(addr) // It has been dialled.
	ip, err := netip.ParseAddr(host)
	switch {
	case host == "" || ip.IsUnspecified():
		return "localhost"
	case err == nil:
		return ip.WithZone("").String()
	}
	return host
}

// secureAgain is for a further TCP connection of the link.
func (s *client) secureAgain(ctx context.Context, o *opening) error {
	if s.linkTLS == nil {
		return nil
	}
	config, err := s.linkTLS()
	if err != nil {
		return err
	}
	return o.secure(ctx, config)
}

// secure gives o its session.
func (o *opening) secure(ctx context.Context, config *tls.Config) error {
	s, err := handshake(ctx, tls.Client, config, o.underlay())
	protocol := config.NextProtos[0]
	switch {
	case errors.Is(err, errNoRecord):
		return o.hearRefusal(protocol)
	case err == nil && s.ConnectionState().NegotiatedProtocol != protocol:
		return errPlainServer
	case err == nil:
		o.session = s
		return nil
	}
	if word := objection(err); word != "" {
		_ = sendHello(o, roleRefusal, details{Reason: word}) // The server may have gone.
	}
	err = explainHandshake(err)
	if errors.Is(err, link.ErrPeerGone) {
		return errNoAnswer
	}
	return err
}

// hearRefusal follows an answer in clear, which can only ever end the attempt.
func (o *opening) hearRefusal(protocol string) error {
	h, _, err := receiveHello(o.records.input)
	switch {
	case errors.Is(err, errNoHello):
		return errPlainServer
	case err != nil:
		return err
	case !h.TLS:
		return errClearServer
	case h.Unknown && h.Reason == protocol:
		return errUnknownLink
	}
	return errDamagedHello // The server has not got the handshake as it was sent.
}
