package rping

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// Serve accepts an endpoint from GetRequest, serves rounds of at most maxSize bytes,
// and frees it. It returns the number served. The error is nil only if the client
// disconnected in order and between two rounds.
func Serve(ctx context.Context, ep *endpoint.Endpoint, maxSize int) (served int, err error) {
	defer ep.Free()
	if err := checkSize(int64(maxSize), MaxSize); err != nil {
		return 0, err
	}
	s := server{messenger: newMessenger(ep), got: make([]byte, maxSize), want: make([]byte, maxSize)}
	if err := ep.Accept(cm.Params{AllowDiscard: true}).Wait(ctx); err != nil {
		return 0, err
	}
	for ; ; served++ {
		if err := timed(ctx, served, s.round); errors.Is(err, errFinished) {
			return served, nil
		} else if err != nil {
			return served, err
		}
	}
}

var errFinished = errors.New("the client has finished")

type server struct {
	*messenger
	got, want []byte
}

func (s *server) round(ctx context.Context, round int) error {
	m, err := s.receive(ctx)
	if errors.Is(err, cm.ErrDisconnected) && s.ep.NotifyDisconnect().Wait(ctx) == nil {
		return errFinished
	} else if err != nil {
		return err
	}
	source := m.remote()
	if err := checkSize(int64(source.Len), int64(len(s.got))); err != nil {
		return fmt.Errorf("the client's data: %w", err)
	}
	got, want := s.got[:source.Len], s.want[:source.Len]
	if err := s.ep.Read(got, source).Wait(ctx); err != nil {
		return err
	}
	fill(want, round)
	if err := compare(got, want); err != nil {
		return err
	}
	if err := s.send(ctx, message{}); err != nil {
		return err
	}

	if m, err = s.receive(ctx); err != nil {
		return err
	}
	if err := s.ep.Write(got, m.remote()).Wait(ctx); err != nil {
		return err
	}
	return s.send(ctx, message{})
}

// ServeOne listens at addr, tells listening where, and runs [Serve] for one client.
func ServeOne(ctx context.Context, p *endpoint.Provider, addr string, maxSize int, listening func(net.Addr)) (served int, err error) {
	ln, err := p.Listen(addr)
	if err != nil {
		return 0, err
	}
	listening(ln.Addr())
	ep, err := ln.GetRequest(ctx)
	_ = ln.Close() // never fails
	if err != nil {
		return 0, err
	}
	return Serve(ctx, ep, maxSize)
}
