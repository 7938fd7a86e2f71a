package auto

import (
	"context"
	"errors"
	"net"

	"github.com/wv/wv/cm/internal/link"
)

// answer serves a client of the TCP address. One that leaves without a word is a health check.
func (ln *listener) answer(ctx context.Context, tcp *net.TCPConn, admit func() error) (link.Wire, error) {
	var s *server
	var take func(link.Wire) error
	var plain *plainClient
	wire, err := link.Greet(ctx, tcp, func() (link.Wire, error) {
		h, rest, err := receiveHello(tcp)
		var reply details
		switch {
		case errors.Is(err, errNoHello) || err != nil && len(rest) > 0 && len(rest) < len(magic) && !errors.Is(err, errDamagedHello):
			plain = &plainClient{tcp, rest, err}
			return nil, nil
		case err == nil && (h.role != roleRequest || h.version != version):
			err = errPlainClient
		case errors.Is(err, errDamagedHello):
		case err != nil:
			return nil, err
		case h.Asks:
			reply, err = ln.answerQuestion(h.Token)
		case h.Token != nil:
			reply.Token, take, err = ln.verify(TCP, "", h.Token)
		default:
			s, reply, err = ln.answerRequest(tcp, &h.details, admit)
		}
		if err != nil {
			_ = sendHello(tcp, roleRefusal, details{Reason: link.Reason(err), Unknown: errors.Is(err, errUnknownLink)}) // the client may have gone
			return nil, err
		}
		if err := sendHello(tcp, roleAccept, reply); err != nil {
			return nil, err
		}
		return ln.newWire(tcp, rest), nil
	})
	switch {
	case plain != nil:
		return nil, plain.offer(ctx, ln.door)
	case err == nil && take != nil:
		return nil, take(wire)
	case err == nil && s == nil:
		return nil, tcp.Close()
	case s == nil:
		return nil, err
	}

	first := &link.First{Wire: wire, Path: TCP.shown(""), Session: s, Local: tcp.LocalAddr(), Remote: tcp.RemoteAddr()}
	if err == nil && s.paths&TCP == 0 {
		var a arrival
		a, err = s.awaitWire(ctx, tcp)
		first.Wire, first.Path = a.wire, a.path
	}
	if err != nil {
		s.end()
		return nil, err
	}
	return first, nil
}

// answerRequest admits a new link.
func (ln *listener) answerRequest(tcp *net.TCPConn, request *details, admit func() error) (*server, details, error) {
	if err := admit(); err != nil {
		return nil, details{}, err
	}
	s := ln.newServer(ln.Paths&request.Paths, request.From == addrPort(tcp.RemoteAddr()))
	return s, details{Paths: ln.Paths, Secret: s.secret.marshal(), Offers: ln.offersFor(s)}, nil
}

// answerQuestion gives a link's client the offers as they are now.
func (ln *listener) answerQuestion(token []byte) (details, error) {
	s, _, reply, err := ln.find(TCP, token)
	if err != nil {
		return details{}, err
	}
	return details{Token: reply, Offers: ln.offersFor(s)}, nil
}
