package auto

import (
	"context"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"strings"
)

// These are a listener's handshakes on TCP.

// serverConfig returns the configuration with which every handshake starts.
func (ln *listener) serverConfig() (*tls.Config, error) {
	if len(ln.TLS.Certificates) == 0 && ln.TLS.GetCertificate == nil && ln.TLS.GetConfigForClient == nil {
		return nil, errNoCertificate
	}
	config := ln.firstConfig(ln.TLS)
	config.GetConfigForClient = ln.configForClient
	return config, nil
}

// configForClient returns that of the link which the client names, or else the user's.
func (ln *listener) configForClient(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	records := hello.Conn.(*underlay).ReadWriter.(*socketRecords)
	if id, named := namedLink(hello.SupportedProtos); named {
		if s := ln.link(id); s != nil {
			return s.linkTLS()
		}
		// The client compares the name with its own, since nothing has yet shown that it came undamaged.
		_ = sendHello(records, roleRefusal, details{TLS: true, Unknown: true, Reason: id.protocol()}) // It may have gone.
		return nil, errUnknownLink
	}
	records.turn = turn{turns: ln.turns, ctx: hello.Context()}
	records.turn.take()
	if err := hello.Context().Err(); err != nil || ln.TLS.GetConfigForClient == nil {
		return nil, err
	}
	config, err := ln.TLS.GetConfigForClient(hello)
	if config != nil {
		config = ln.firstConfig(config)
	}
	return config, err
}

// namedLink is the reverse of [linkID.protocol].
func namedLink(protocols []string) (id linkID, ok bool) {
	if len(protocols) != 1 {
		return id, false
	}
	b, _ := hex.DecodeString(strings.TrimPrefix(protocols[0], firstProtocol+"/")) // The comparison below covers that.
	copy(id[:], b)
	return id, id.protocol() == protocols[0]
}

// secure gives o its session, or closes it. It does nothing without TLS.
func (ln *listener) secure(ctx context.Context, o *opening) error {
	if ln.config == nil {
		return nil
	}
	return exchange(ctx, o, func() error {
		s, err := handshake(ctx, tls.Server, ln.config, o.underlay())
		o.records.turn.leave()
		o.records.turn = turn{}
		switch {
		case err == nil:
			o.session = s
			return nil
		case errors.Is(err, errUnknownLink): // which comes from configForClient, and is no failure of TLS
			o.lastWords(ctx)
			return errUnknownLink
		case errors.Is(err, errNoRecord):
			_ = sendHello(o, roleRefusal, details{TLS: true, Reason: "it uses TLS, and the client does not"}) // It may have gone.
			o.lastWords(ctx)
			return errClearClient
		}
		err = explainHandshake(err)
		said := o.lastWords(ctx)
		if failed, ok := errors.AsType[*handshakeError](err); ok && objections[said.Reason] != "" {
			failed.note = objections[said.Reason]
		}
		return err
	})
}

// mayAsk reports whether a client has authenticated itself as its hello needs. A link's own certificate is good for that
// link alone, and no other certificate is good for a link that exists.
func (o *opening) mayAsk(h hello) bool {
	if o.session == nil {
		return true
	}
	id, named := namedLink([]string{o.session.ConnectionState().NegotiatedProtocol})
	if !named {
		return h.Token == nil
	}
	return len(h.Token) >= idSize && linkID(h.Token) == id
}
