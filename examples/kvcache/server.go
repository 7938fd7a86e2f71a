package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// Server is one node. Its values lie in one region, the arena.
type Server struct {
	arena   *endpoint.Region
	store   *store
	timeout time.Duration
	calls   sync.WaitGroup
}

// NewServer returns a node for so many values, each of up to slotSize bytes. It gives a call up after the
// timeout, so that a client which has stopped keeps no slot. It needs Close.
func NewServer(p *endpoint.Provider, slots, slotSize int, timeout time.Duration) (*Server, error) {
	if slots < 1 || slotSize < 1 || slots > math.MaxInt/slotSize {
		return nil, fmt.Errorf("an arena cannot have %d slots of %d bytes", slots, slotSize)
	}
	arena, err := p.Alloc(slots*slotSize, cm.Local)
	if err != nil {
		return nil, err
	}
	return &Server{arena: arena, store: newStore(slots, slotSize), timeout: timeout}, nil
}

// Close follows Serve. It waits for the calls that are under way, and releases the arena.
func (s *Server) Close() error {
	s.calls.Wait()
	return s.arena.Close()
}

// Serve takes calls until ctx ends, which is no error. Those that it has taken go on.
func (s *Server) Serve(ctx context.Context, ln *endpoint.Listener) error {
	for {
		ep, err := ln.GetRequest(ctx)
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		s.calls.Go(func() {
			defer ep.Free()
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.timeout)
			defer cancel()
			// An error has ended the call. The client sees that, and the provider counts it, and logs
			// it unless somebody has only given up.
			_ = s.answer(ctx, ep)
		})
	}
}

func (s *Server) answer(ctx context.Context, ep *endpoint.Endpoint) error {
	r, err := parseRequest(ep.PrivateData())
	if err != nil {
		return ep.Reject([]byte("want version 2 of kvcache"))
	}
	v, err := s.store.acquire(r)
	if errors.Is(err, errBusy) {
		return ep.Refuse() // which tells the client to try again
	}
	status, declined := errors.AsType[Status](err)
	if !declined {
		defer s.store.release(v) // No transfer uses the slot once its Wait has returned.
	}
	if err := ep.Accept(handshake(nil)).Wait(ctx); err != nil {
		return err
	}
	if declined {
		return ep.Send(reply(status, 0)).Wait(ctx)
	}

	slot := s.arena.Bytes()[v.low:v.high]
	if r.op == opGet {
		batch := ep.NewBatch()
		batch.Write(slot, r.buffer)
		batch.Send(reply(0, len(slot))) // The value is in place when the client receives this.
		return batch.Post().Wait(ctx)
	}
	if err := ep.Read(slot, r.buffer).Wait(ctx); err != nil {
		return err
	}
	s.store.publish(v)
	return ep.Send(reply(0, len(slot))).Wait(ctx)
}
