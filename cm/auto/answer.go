package auto

import (
	"cmp"
	"context"
	"errors"
	"net"

	"github.com/wv/wv/cm/internal/link"
)

// answer serves a client of the TCP address. One that leaves without a word is a health check.
func (ln *listener) answer(ctx context.Context, tcp *net.TCPConn, admit func() error) (link.Wire, error) {
	var h hello
	var rest []byte
	var bad error // what is wrong with the bytes that have come
	err := exchange(ctx, tcp, func() (err error) {
		h, rest, err = receiveHello(tcp)
		if errors.Is(err, errNoHello) || errors.Is(err, errDamagedHello) || len(rest) > 0 && len(rest) < len(magic) {
			bad, err = err, nil
		}
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case errors.Is(bad, errDamagedHello):
		return nil, refuse(tcp, bad)
	case bad != nil:
		return nil, ln.answerPlain(ctx, tcp, rest, bad)
	case h.role != roleRequest || h.version != version:
		return nil, refuse(tcp, errPlainClient)
	case h.Asks:
		return nil, ln.answerQuestion(ctx, tcp, h.Token)
	case h.Token != nil:
		return nil, ln.answerResumption(ctx, tcp, rest, h.Token)
	}
	if err := admit(); err != nil {
		return nil, refuse(tcp, err)
	}
	s := ln.newServer(ln.Paths&h.Paths, h.From == addrPort(tcp.RemoteAddr()))
	first, err := s.answerRequest(ctx, tcp, rest)
	if err != nil {
		s.end()
	}
	return first, err
}

// answerRequest sets up a new link.
func (s *server) answerRequest(ctx context.Context, tcp *net.TCPConn, rest []byte) (link.Wire, error) {
	ln := s.listener
	if err := accept(ctx, tcp, details{Paths: ln.Paths, Secret: s.secret.marshal(), Offers: ln.offersFor(s)}); err != nil {
		return nil, err
	}
	first := &link.First{Session: s, Local: tcp.LocalAddr(), Remote: tcp.RemoteAddr()}
	if s.paths&TCP != 0 {
		first.Wire, first.Path = ln.newWire(tcp, rest), TCP.shown("")
		return first, nil
	}
	a, err := s.awaitWire(ctx, tcp)
	if err != nil {
		return nil, err
	}
	first.Wire, first.Path = a.wire, a.path
	return first, nil
}

// answerResumption makes the connection the next wire of a link that exists.
func (ln *listener) answerResumption(ctx context.Context, tcp *net.TCPConn, rest, token []byte) error {
	reply, take, err := ln.verify(TCP, "", token)
	if err != nil {
		return refuse(tcp, err)
	}
	if err := accept(ctx, tcp, details{Token: reply}); err != nil {
		return err
	}
	return take(ln.newWire(tcp, rest))
}

// answerQuestion gives a link's client the offers as they are now.
func (ln *listener) answerQuestion(ctx context.Context, tcp *net.TCPConn, token []byte) error {
	s, _, reply, err := ln.find(TCP, token)
	if err != nil {
		return refuse(tcp, err)
	}
	defer tcp.Close()
	return accept(ctx, tcp, details{Token: reply, Offers: ln.offersFor(s)})
}

// answerPlain is for a client that has sent something that is no hello, or has stopped within the first word of
// one. It is turned away unless the door takes it.
func (ln *listener) answerPlain(ctx context.Context, tcp *net.TCPConn, first []byte, err error) error {
	if taken := ln.door.Plain(tcp, first); taken {
		return nil
	}
	if errors.Is(err, errNoHello) {
		return refuse(tcp, errPlainClient)
	}
	_ = tcp.Close()
	return cmp.Or(ctx.Err(), err)
}

// accept closes the connection if it fails.
func accept(ctx context.Context, tcp *net.TCPConn, answer details) error {
	return exchange(ctx, tcp, func() error { return sendHello(tcp, roleAccept, answer) })
}

// refuse tells the client why, closes the connection, and returns the cause.
func refuse(tcp *net.TCPConn, cause error) error {
	// This is the first write and a short one, so it does not wait. The client may have gone.
	_ = sendHello(tcp, roleRefusal, details{Reason: link.Reason(cause), Unknown: errors.Is(cause, errUnknownLink)})
	_ = tcp.Close()
	return cause
}
