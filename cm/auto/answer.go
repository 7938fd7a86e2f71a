package auto

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/wv/wv/cm/internal/link"
)

// answer serves a client of the TCP address. One that leaves without a word is a health check.
func (ln *listener) answer(ctx context.Context, o *opening, admit func() error) (link.Wire, error) {
	if err := ln.secure(ctx, o); err != nil {
		return nil, err
	}
	var h hello
	var rest []byte
	var bad error // what is wrong with the bytes that have come
	err := exchange(ctx, o, func() (err error) {
		h, rest, err = receiveHello(o)
		if errors.Is(err, errNoHello) || errors.Is(err, errDamagedHello) || len(rest) > 0 && len(rest) < len(magic) {
			bad, err = err, nil
		}
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case errors.Is(bad, errDamagedHello):
		return nil, refuse(o, bad)
	case bad != nil:
		return nil, ln.answerPlain(ctx, o, rest, bad)
	case h.role != roleRequest || h.version != version:
		return nil, refuse(o, errPlainClient)
	case !o.mayAsk(h):
		return nil, refuse(o, errNoProof)
	case h.Asks:
		return nil, ln.answerQuestion(ctx, o, h.Token)
	case h.Token != nil:
		return nil, ln.answerResumption(ctx, o, rest, h.Token)
	}
	if err := admit(); err != nil {
		return nil, refuse(o, err)
	}
	s := ln.newServer(ln.Paths&h.Paths, h.unproxied(addrPort(o.LocalAddr()), addrPort(o.RemoteAddr())))
	first, err := s.answerRequest(ctx, o, rest, h.Lifetime)
	if err != nil {
		s.end()
	}
	return first, err
}

// answerRequest sets up a new link. limit is the lifetime that its client has named.
func (s *server) answerRequest(ctx context.Context, o *opening, rest []byte, limit time.Duration) (link.Wire, error) {
	ln := s.listener
	first := &link.First{Session: s, Local: o.LocalAddr(), Remote: o.RemoteAddr(), Identity: ln.identity(o, ln.now(), limit)}
	answer := details{Paths: ln.Paths, Secret: s.secret.marshal(), Offers: ln.offersFor(s), Lifetime: lifetime(first.Identity)}
	if err := accept(ctx, o, answer); err != nil {
		return nil, err
	}
	if s.paths&TCP != 0 {
		first.Wire, first.Path = ln.wireOn(o, rest), TCP.shown("")
		return first, nil
	}
	a, err := s.awaitWire(ctx, o)
	if err != nil {
		return nil, err
	}
	first.Wire, first.Path = a.wire, a.path
	return first, nil
}

// answerResumption makes the connection the next wire of a link that exists.
func (ln *listener) answerResumption(ctx context.Context, o *opening, rest, token []byte) error {
	reply, take, err := ln.verify(TCP, "", token)
	if err != nil {
		return refuse(o, err)
	}
	if err := accept(ctx, o, details{Token: reply}); err != nil {
		_ = take(nil)
		return err
	}
	return take(ln.wireOn(o, rest))
}

// answerQuestion gives a link's client the offers as they are now.
func (ln *listener) answerQuestion(ctx context.Context, o *opening, token []byte) error {
	s, _, reply, err := ln.find(TCP, token)
	if err != nil {
		return refuse(o, err)
	}
	defer o.Close()
	return accept(ctx, o, details{Token: reply, Offers: ln.offersFor(s)})
}

// answerPlain is for a client that has sent something that is no hello, or has stopped within the first word of
// one. It is turned away unless the door takes it.
func (ln *listener) answerPlain(ctx context.Context, o *opening, first []byte, err error) error {
	if o.session == nil && asksForTLS(first) {
		_ = sendHello(o, roleRefusal, details{Reason: "it does not use TLS"}) // The client may have gone.
		o.lastWords(ctx)
		return errTLSClient
	}
	if o.session == nil {
		if taken := ln.door.Plain(o.tcp(), first); taken {
			return nil
		}
	}
	if errors.Is(err, errNoHello) {
		return refuse(o, errPlainClient)
	}
	_ = o.Close()
	return cmp.Or(ctx.Err(), err)
}

// accept closes the connection if it fails.
func accept(ctx context.Context, o *opening, answer details) error {
	return exchange(ctx, o, func() error { return sendHello(o, roleAccept, answer) })
}

// refuse tells the client why, closes the connection, and returns the cause.
func refuse(o *opening, cause error) error {
	// This is the first write and a short one, so it does not wait. The client may have gone.
	_ = sendHello(o, roleRefusal, details{Reason: link.Reason(cause), Unknown: errors.Is(cause, errUnknownLink)})
	_ = o.Close()
	return cause
}
